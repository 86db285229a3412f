#include "common/base/children.h"

#include <sys/wait.h>

#include <csignal>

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
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    if (WIFSTOPPED(status)) continue;  // ptrace stops are reported unasked
    if (auto child = running_.extract(pid); child && child.mapped())
      child.mapped()(ExitStatus::from_wait_status(status));
  }
}

}  // namespace rankwatch
