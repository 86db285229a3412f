// Gives the options that a command line has left out their defaults from files and variables.
#pragma once

#include <optional>

#include "common/base/duration.h"
#include "launcher/cli/arguments.h"

namespace CLI {
class App;
}

namespace rankwatch {

enum class DefaultsFor { run, spelling, watch };

// `command` has been parsed, and its options write to `run` and `busy_timeout`. Warnings are printed.
// Throws Error for a file, line or value that cannot be read, except for `watch`, where those are warnings too.
void apply_defaults(CLI::App& command, DefaultsFor use, RunArguments& run, std::optional<Millis>& busy_timeout);

// For --dry-run: a line for each default, after `prefix`; and the plan's JSON with the member "defaults".
std::string text_of_defaults(const std::vector<AppliedDefault>& defaults, std::string_view prefix);
std::string json_with_defaults(const std::string& plan, const std::vector<AppliedDefault>& defaults);

// Those that `rankwatch watch` would take here, if it is a part of `command`.
std::vector<AppliedDefault> defaults_of_watch_in(const Strings& command);

}  // namespace rankwatch
