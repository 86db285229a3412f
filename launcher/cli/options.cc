#include "launcher/cli/options.h"

#include "launcher/cli/suggestion.h"
#include "launcher/output/debug_log.h"

namespace rankwatch {
namespace {

std::int64_t size_in(const std::string& text) {
  const auto digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const auto number = parse_number<std::int32_t>(text.substr(0, digits)).value_or(0);
  const auto unit = lower_case(text.substr(digits));
  const auto size = [&](const std::string& letter, int bits) {
    return is_one_of(unit, {letter, letter + "b", letter + "ib"}) && number < 1000000 ? std::int64_t{number} << bits
                                                                                      : 0;
  };
  const auto bytes = size("m", 20) + size("g", 30) + size("t", 40);
  if (bytes < 16 << 20) throw Error{strf("'{}' is no size like 500M, 20G or 1T, of 16M or more", text)};
  return bytes;
}

Millis node_timeout_in(const std::string& text) {
  const auto timeout = parse_duration(text);
  if (timeout < 2s) throw Error{"it must be at least 2s, since nodes report twice a second"};
  return timeout;
}

void add_expected_waits(CLI::App& command, Strings& globs) {
  add(command, "--expect-wait", "GLOB",
      "While a rank is in a function whose name matches, waiting for it is no hang; repeatable", [&](const auto& text) {
        if (trim(text).empty() || contains(text, "\n"))
          throw Error{"it needs the name of a function, such as 'upload_*'"};
        globs.push_back(text);
      });
}

}  // namespace

CLI::Option* add(CLI::App& app, const std::string& names, const std::string& value_name, const std::string& help,
                 std::function<void(const std::string&)> take) {
  const auto each = [take = std::move(take), name = names.substr(names.rfind(',') + 1)](const CLI::results_t& values) {
    try {
      for (const auto& value : values) take(value);
    } catch (const Error& error) {
      throw Error{strf("{}: {}", name, error.what()), error.hint()};
    }
    return true;
  };
  return app.add_option(names, each, help)->type_name(value_name)->take_all();
}

int number_in(const std::string& text, int lowest, int highest) {
  const auto number = parse_number<int>(text);
  if (!number || *number < lowest || *number > highest)
    throw Error{strf("'{}' is not a whole number from {} to {}", printable(text), lowest, highest)};
  return *number;
}

Millis positive_duration(const std::string& text) {
  const auto duration = parse_duration(text);
  if (duration <= 0ms) throw Error{"the time must be above zero"};
  return duration;
}

void settle_busy_timeout(Policy& policy, std::optional<Millis> given) {
  policy.busy_timeout = given.value_or(std::max(policy.busy_timeout, policy.hang_timeout));
}

void add_watching_options(CLI::App& command, RunArguments& run, std::optional<Millis>& busy_timeout) {
  auto& policy = run.policy;
  add(command, "--hang-timeout", "T", "A job that stands still this long, its culprit blocked, is hung (default: 2m)",
      [&](const auto& text) { policy.hang_timeout = positive_duration(text); });
  add(command, "--busy-timeout", "T", "The same while the culprit computes (default: 30m)",
      [&](const auto& text) { busy_timeout = positive_duration(text); });
  add(command, "--node-timeout", "T", "A node silent this long is lost, and the job ends (default: 5m)",
      [&](const auto& text) { policy.node_timeout = node_timeout_in(text); });
  add_program_options(command, policy);
  add(command, "--grace", "T", "From SIGTERM to SIGKILL (default: 30s)",
      [&](const auto& text) { policy.grace = parse_duration(text); });
  add(command, "--max-size", "SIZE", "Of the run directory; longer logs keep their start and end (default: 20G)",
      [&](const auto& text) { policy.max_bytes = size_in(text); });
  add_verbose(command);
  command.add_flag("--no-defaults")->description("Take no option from a defaults file or a RANKWATCH_* variable");
  add(command, "--notify", "COMMAND", "A shell command that gets each new verdict as JSON on its standard input",
      [&](const auto& text) { run.notify = text; });
  command.add_flag("--no-preload", run.no_preload,
                   "Load nothing into the ranks: no crash stacks, flight recorder or NCCL calls");
}

void add_program_options(CLI::App& command, Policy& policy) {
  add_expected_waits(command, policy.expected_waits);
  command.add_flag("--no-variables", policy.hides_variables, "Read no values from the ranks");
}

void add_policy_options(CLI::App& command, PolicyChange& change) {
  add(command, "--hang-timeout", "T", "As for `run`",
      [&](const auto& text) { change.hang_timeout = positive_duration(text); });
  add(command, "--busy-timeout", "T", "As for `run`",
      [&](const auto& text) { change.busy_timeout = positive_duration(text); });
  add(command, "--node-timeout", "T", "As for `run`",
      [&](const auto& text) { change.node_timeout = node_timeout_in(text); });
  add_choice<OnHang>(command, "--on-hang", "What follows the report of a hang", change.on_hang,
                     {OnHang::report, OnHang::kill, OnHang::restart});
  add_expected_waits(command, change.expected_waits);
  command.add_flag("--no-expect-wait", change.forgets_waits, "Drop the globs that the run has so far");
}

void add_verbose(CLI::App& command) {
  command.add_flag_callback("--verbose", start_debug_log, "Print rankwatch's own steps on standard error");
}

std::string no_such_option(const CLI::App& command, const std::string& word) {
  Strings names;
  for (const auto* option : command.get_options()) {
    for (const auto& name : option->get_lnames()) names.push_back("--" + name);
  }
  return strf("there is no option {}{}", printable(word), did_you_mean(word, names));
}

}  // namespace rankwatch
