// Runs a program for its output under a deadline. A program that outlives it is killed and abandoned, never awaited.
#pragma once

#include "common/base/children.h"

namespace rankwatch {

struct CommandResult {
  std::string output;   // what had arrived, even after a failure
  std::string problem;  // empty on success, else a phrase such as "did not answer in 3s"
};

class BoundedCommand {
 public:
  using OnDone = std::function<void(CommandResult)>;

  BoundedCommand(EventLoop& loop, Children& children) : loop_{loop}, children_{children} {}

  // `on_done` is called once, later. No second program is started while the last one lives, stuck in the kernel, say:
  // that is reported as the problem.
  void run(Program program, bool with_errors, Millis deadline, OnDone on_done);
  // Of the last program; 0 if none has started.
  [[nodiscard]] pid_t process_group() const { return pid_; }

 private:
  struct Attempt;
  EventLoop& loop_;
  Children& children_;
  pid_t pid_ = 0;
};

}  // namespace rankwatch
