// Each rank's resident memory over the run, in a few points.
#pragma once

#include <map>

#include "common/records/records.h"

namespace rankwatch {

class MemoryCurves {
 public:
  void add(Millis time, const Counters& sample);
  // "its memory: 210 MiB at 1s, 870 MiB at 5s, ...", or empty.
  [[nodiscard]] std::string describe(Rank rank) const;

 private:
  struct Point {
    Millis time{};
    std::int64_t mib = 0;
  };
  std::map<Rank, std::vector<Point>> curves_;
};

}  // namespace rankwatch
