#include "launcher/cli/replace_command.h"

#include <unistd.h>

#include "common/base/exit_status.h"
#include "common/base/random.h"
#include "common/base/strf.h"
#include "diagnostics/reports/json_report.h"
#include "launcher/cli/printing.h"
#include "launcher/defaults/defaults.h"

namespace rankwatch {
namespace {

std::vector<char*> pointers_to(Strings& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (auto& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

int replace_command(const Replacement& replacement, Environment environment) {
  for (const auto& note : replacement.notes) print_message("note: " + note);
  auto command = replacement.command;
  if (replacement.dry_run) {
    // Which nodes the command will use is not known here.
    const auto defaults = defaults_of_watch_in(command);
    print_result(replacement.as_json
                     ? json_with_defaults(json_plan({.command = command, .directory = working_directory()}), defaults)
                     : shell_line(command) + "\n" + text_of_defaults(defaults, "# Default: "));
    return 0;
  }
  // With a secret of their own, the copies need no shared home, which a container seldom has.
  if (replacement.passes_secret) environment.try_emplace("RANKWATCH_SECRET", random_hex(64));
  Strings assignments;
  for (const auto& [name, value] : environment) assignments.push_back(strf("{}={}", name, value));
  ::execvpe(command.front().c_str(), pointers_to(command).data(), pointers_to(assignments).data());
  const int error = errno;
  print_message(error == ENOENT ? "command not found: " + command.front()
                                : strf("cannot run {}: {}", command.front(), errno_text(error)));
  return error == ENOENT ? kExitNotFound : kExitCannotRun;
}

}  // namespace rankwatch
