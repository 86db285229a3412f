#include <fcntl.h>

#include <cstdio>
#include <cstdlib>

#include "common/base/exit_status.h"
#include "common/base/heap.h"
#include "launcher/cli/check_command.h"
#include "launcher/cli/install_command.h"
#include "launcher/cli/look_commands.h"
#include "launcher/cli/printing.h"
#include "launcher/cli/replace_command.h"
#include "launcher/cli/resume_command.h"
#include "launcher/cli/run_command.h"
#include "launcher/cli/shape_commands.h"
#include "launcher/guest/front.h"
#include "launcher/members/carried_agent.h"
#include "launcher/members/daemon/daemon.h"
#include "launcher/selftest/selftest.h"

namespace {

int run_program(int argc, char** argv) {
  using namespace rankwatch;
  // A closed standard descriptor would be given to the next file that is opened.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  keep_freed_buffers();
  keep_room_in_heap();
  int failure = kExitNoResult;
  try {
    const Strings words{argv + 1, argv + argc};
    // It still has the secret, which a command that takes our place needs.
    const auto invocation = own_invocation();
    failure = kExitOurFailure;
    if (const auto replacement = replacement_for(words, invocation))
      return replace_command(*replacement, invocation.environment);
    failure = kExitNoResult;
    hide_secret();
    if (argc > 1 && std::string_view{argv[1]} == "watch") {
      const auto watch = parse_watch_arguments({argv + 2, argv + argc});
      const auto* answered = std::get_if<Answered>(&watch);
      return answered != nullptr ? answered->exit_status : watch_command(std::get<WatchArguments>(watch));
    }
    const auto arguments = parse_arguments(words);
    if (const auto* other = std::get_if<Replacement>(&arguments))
      return replace_command(*other, invocation.environment);
    if (const auto* answered = std::get_if<Answered>(&arguments)) return answered->exit_status;
    if (const auto* run = std::get_if<RunArguments>(&arguments)) {
      if (run->verb == Verb::run) failure = kExitOurFailure;
      if (run->verb == Verb::run || run->verb == Verb::attach) return run_command(*run);
      if (run->verb == Verb::check) return check_command(*run);
      if (run->verb == Verb::selftest) return selftest_command(*run);
      if (run->verb == Verb::install) return install_command(*run);
      if (run->verb == Verb::keygen) print_result(make_key_file());
      if (run->verb == Verb::daemon) run_daemon(run->listen_address, run->daemon_port, Bundle::installed().directory());
      if (run->verb == Verb::keygen || run->verb == Verb::daemon) return 0;
      return run->verb == Verb::shape_sweep ? sweep_command(*run) : shape_command(*run);
    }
    const auto& look = std::get<LookArguments>(arguments);
    if (look.command == LookArguments::Command::resume) {
      failure = kExitOurFailure;
      return resume_command(look);
    }
    look_command(look);
    return 0;
  } catch (const Error& error) {
    print_error(error);
  } catch (const std::exception& error) {
    print_message(std::string{"internal error: "} + error.what());
  }
  return failure;
}

}  // namespace

int main(int argc, char** argv) {
  const int status = run_program(argc, argv);
  rankwatch::remove_agent_links();
  std::fflush(nullptr);
  // The threads of SSH connections may still use OpenSSL, which exit() would shut down under them.
  std::_Exit(status);
}
