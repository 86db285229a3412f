// What the commands share in reading their options.
#pragma once

#include <CLI/CLI.hpp>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "launcher/cli/arguments.h"

namespace rankwatch {

// Every option arrives as text and is read by `take`, so that each error is in our own words.
CLI::Option* add(CLI::App& app, const std::string& names, const std::string& value_name, const std::string& help,
                 std::function<void(const std::string&)> take);

// These throw Error.
int number_in(const std::string& text, int lowest, int highest);
Millis positive_duration(const std::string& text);

// The options that `run` and `watch` have in common. Call settle_busy_timeout once they have been read.
void add_watching_options(CLI::App& command, RunArguments& run, std::optional<Millis>& busy_timeout);

// Those of them that `attach` has too.
void add_program_options(CLI::App& command, Policy& policy);
// The options of `set`.
void add_policy_options(CLI::App& command, PolicyChange& change);
void add_verbose(CLI::App& command);

// Its default gives way to a longer hang time-out.
void settle_busy_timeout(Policy& policy, std::optional<Millis> given);

template <typename Enum, typename Place>
void add_choice(CLI::App& app, const std::string& name, const std::string& help, Place& value,
                std::vector<Enum> choices) {
  Strings names;
  for (const auto choice : choices) names.emplace_back(names_of(choice).at(static_cast<std::size_t>(choice)));
  add(app, name, join(names, "|"), help, [&value, names, choices](const std::string& text) {
    const auto found = std::find(names.begin(), names.end(), text);
    if (found == names.end()) throw Error{strf("'{}' is none of {}", printable(text), join(names, ", "))};
    value = choices[found - names.begin()];
  });
}

// It suggests the option of `command` that is nearest to the word.
std::string no_such_option(const CLI::App& command, const std::string& word);

}  // namespace rankwatch
