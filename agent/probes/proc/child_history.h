// Tells from one look to the next which processes keep starting children that end soon.
#pragma once

#include <map>
#include <utility>

#include "agent/probes/proc/proc.h"

namespace rankwatch {

class ChildHistory {
 public:
  // Whether the process has waited for a child in the last few seconds, or since the last look at it.
  bool starts_children(const ProcessInfo& process);
  // Forgets the processes that have ended.
  void prune();

 private:
  struct Reaped {
    std::int64_t faults = 0;
    Millis changed_at{};  // since boot
  };

  std::map<std::pair<Pid, std::uint64_t>, Reaped> processes_;  // by id and start time
};

}  // namespace rankwatch
