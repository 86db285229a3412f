// Waits for the end of a process that is not our child, and reads its exit status where that can be done.
#pragma once

#include "agent/probes/proc/proc.h"
#include "common/base/event_loop.h"
#include "common/base/exit_status.h"
#include "common/base/unique_fd.h"

namespace rankwatch {

class ProcessEnd {
 public:
  // `on_end` is called once, later.
  ProcessEnd(EventLoop& loop, Pid pid, Callback on_end);

  [[nodiscard]] bool has_come() const;

  // Known while the process is a zombie, and from Linux 6.15 on also after its parent has reaped it.
  [[nodiscard]] std::optional<ExitStatus> status() const;

 private:
  [[nodiscard]] std::optional<ProcessInfo> process() const;

  Pid pid_;
  UniqueFd handle_;
  std::uint64_t start_time_;
  Subscription waiting_;
};

}  // namespace rankwatch
