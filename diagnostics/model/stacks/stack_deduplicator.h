// Keeps a large job's snapshot small: most of its ranks are in the same place, and need not each say so.
#pragma once

#include <map>

#include "common/records/records.h"

namespace rankwatch {

class StackDeduplicator {
 public:
  // So many ranks of each kind stay whole, which leaves any few that stand out with their own pids and details.
  static constexpr int kWhole = 64;

  // For each node's part of one snapshot, in the order of their records.
  void thin(Stacks& stacks, const RankSet& exempt);

 private:
  struct Kind {
    Rank first = 0;
    int count = 0;
    std::vector<FrameVariables> variables;  // of the first
  };

  std::map<Fingerprint, Kind> processes_;
  std::map<Fingerprint, Rank> collectives_;
  int count_ = 0;
};

}  // namespace rankwatch
