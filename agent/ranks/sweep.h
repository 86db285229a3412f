// Ends a changing set of processes: SIGTERM, a grace, then SIGKILL until none is left.
#pragma once

#include <functional>
#include <vector>

#include "agent/probes/proc/proc.h"

namespace rankwatch {

// Does nothing if the pid has gone to another process meanwhile.
void signal_process(const ProcessInfo& process, int signal);

class Sweep {
 public:
  using Finder = std::function<std::vector<ProcessInfo>()>;
  static constexpr Millis kInterval = 10ms;
  // The grace when the coordinator or the keeper has died, and nobody is left to wait for a checkpoint.
  static constexpr Millis kShortGrace = 500ms;

  Sweep(Finder find, Millis grace, Millis delay = {});
  void shorten_grace(Millis grace);
  // Call it every kInterval until it says that it has finished.
  bool step();
  void run_to_end();
  // The processes that SIGKILL did not end: they are stuck in the kernel.
  [[nodiscard]] const std::vector<ProcessInfo>& survivors() const { return survivors_; }

 private:
  Finder find_;
  Millis warn_at_;
  Millis kill_at_;
  bool warned_ = false;
  std::vector<ProcessInfo> survivors_;
};

}  // namespace rankwatch
