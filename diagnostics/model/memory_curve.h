// Each rank's resident memory over the run, in a few points.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

class MemoryCurves {
 public:
  struct Point {
    Millis time{};
    std::int64_t mib = 0;
  };

  void add(Millis time, const Counters& counters);
  [[nodiscard]] std::vector<Point> of(Rank rank) const {
    return curves_.contains(rank) ? curves_.at(rank) : std::vector<Point>{};
  }

 private:
  std::map<Rank, std::vector<Point>> curves_;
};

}  // namespace rankwatch
