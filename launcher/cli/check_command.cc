#include "launcher/cli/check_command.h"

#include <sys/wait.h>
#include <unistd.h>

#include "diagnostics/reports/check_report.h"
#include "diagnostics/reports/json_report.h"
#include "launcher/check/cluster_check.h"
#include "launcher/cli/plan.h"
#include "launcher/cli/printing.h"

namespace rankwatch {

int check_command(const RunArguments& arguments) {
  const auto outcome = check_nodes(plan_session(arguments));
  print_result(arguments.format == Format::json ? json_check(outcome) : text_check(outcome));
  return outcome.problem_count() > 0 ? 1 : 0;
}

// In a process of its own, since it starts threads and blocks signals, and the coordinator is forked later.
void check_before_run(const RunArguments& arguments) {
  const pid_t child = ::fork();
  if (child < 0) throw os_error("cannot start the check");
  if (child == 0) {
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
    auto as_text = arguments;
    as_text.format = Format::text;
    as_text.meeting.reset();
    try {
      ::_exit(check_command(as_text));
    } catch (const Error& error) {
      print_error(error);
    }
    ::_exit(kExitNoResult);
  }
  int status = 0;
  if (::waitpid(child, &status, 0) != child || status != 0)
    throw Error{"the check did not pass, so no rank was started", "mend that, or leave out --check"};
}

}  // namespace rankwatch
