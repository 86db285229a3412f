// Counts a job's steps by the variables of its loops, from one profile to the next. No value leaves the node.
#pragma once

#include <map>
#include <optional>

#include "common/records/steps.h"

namespace rankwatch {

class LoopPace {
 public:
  // The steps that the counter has made since its last profile. Nothing for one that does not look like a loop's.
  std::optional<Steps> add(const LoopCounter& counter, Millis now);

 private:
  struct History {
    std::optional<LoopCounter::Reading> last;
    std::optional<Millis> rose_at;
    int rises = 0;
    int falls = 0;
  };

  std::map<std::string, History> counters_;
};

}  // namespace rankwatch
