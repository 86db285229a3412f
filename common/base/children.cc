#include "common/base/children.h"

#include <sys/wait.h>

#include <csignal>

#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/base/text.h"

namespace rankwatch {

Children::Children(EventLoop& loop) {
  std::signal(SIGCHLD, SIG_DFL);  // if it came to us ignored, the kernel would discard exit statuses
  child_signal_ = loop.on_signals({SIGCHLD}, [this](int) { reap(); });
}

pid_t Children::start(const Program& program, OnExit on_exit) {
  // Boost.Process sets SIGCHLD's action back to the default, which discards one that is pending (sigaction(2)).
  const std::shared_ptr<void> look_again{nullptr, [](void*) { ::kill(::getpid(), SIGCHLD); }};
  const pid_t pid = spawn(program);
  running_.emplace(pid, std::move(on_exit));
  return pid;
}

void Children::kill(pid_t pid) {
  if (is_running(pid)) ::kill(-pid, SIGKILL);
}

void Children::reap() {
  // A child's name can be read only until it is reaped, so it is first looked at with WNOWAIT.
  for (siginfo_t info{}; ::waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0; info = {}) {
    const pid_t pid = info.si_pid;
    const auto name = is_running(pid) ? read_file(strf("/proc/{}/comm", pid)) : std::nullopt;
    int status = 0;
    if (::waitpid(pid, &status, WNOHANG) <= 0 || WIFSTOPPED(status)) continue;  // ptrace stops are reported unasked
    auto ending = ExitStatus::from_wait_status(status);
    ending.process_name = trim(name.value_or(""));
    if (auto child = running_.extract(pid); child && child.mapped()) child.mapped()(ending);
  }
}

}  // namespace rankwatch
