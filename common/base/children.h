// A process's children. There is one Children object in a process, and it reaps them all, adopted orphans included.
#pragma once

#include <map>

#include "common/base/event_loop.h"
#include "common/base/exit_status.h"
#include "common/base/spawn.h"

namespace rankwatch {

class Children {
 public:
  using OnExit = std::function<void(const ExitStatus&)>;

  // Before any thread is started: it blocks SIGCHLD.
  explicit Children(EventLoop& loop);

  pid_t start(const Program& program, OnExit on_exit);

  // Kills the child and its process group, unless it has been reaped: until then its pid cannot be anyone else's.
  void kill(pid_t pid);

  [[nodiscard]] bool is_running(pid_t pid) const { return running_.contains(pid); }
  void reap();

 private:
  std::map<pid_t, OnExit> running_;
  Subscription child_signal_;
};

}  // namespace rankwatch
