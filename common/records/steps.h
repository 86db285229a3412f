// The steps of a job, as one of its ranks makes them.
#pragma once

#include <string>
#include <vector>

#include "common/base/duration.h"
#include "common/base/fields.h"

namespace rankwatch {

// The steps since the last record of the same counter. They follow each other without a gap.
struct Steps {
  static constexpr auto kType = "steps";
  std::string counter;     // the loop's variable that has counted them; empty for the rhythm of the collectives
  int calls_per_step = 0;  // of that rhythm
  std::int64_t count = 0;
  Millis length{};
  Millis longest{};    // of one step, where that is known
  Millis ended_ago{};  // before the record
  RANKWATCH_FIELDS(counter, calls_per_step, count, length, longest, ended_ago)
};

// A variable that counts the passes of a loop, as a profile has seen it. It stays on its node.
struct LoopCounter {
  struct Reading {
    Millis time{};  // by the node's monotonic clock
    std::int64_t value = 0;
    RANKWATCH_FIELDS(time, value)
  };

  std::string name;  // "step in train"
  std::vector<Reading> readings;
  RANKWATCH_FIELDS(name, readings)
};

}  // namespace rankwatch
