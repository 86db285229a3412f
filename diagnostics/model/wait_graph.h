// Who waits for whom, across nodes.
#pragma once

#include "diagnostics/model/collectives.h"

namespace rankwatch {

class WaitGraph {
 public:
  struct Waiter {
    std::string call;
    const RankSet* awaited = nullptr;  // empty where the evidence does not say
  };

  // `snapshot` may be null.
  WaitGraph(const JobModel& model, const RankSet& ranks, const Snapshot* snapshot);
  WaitGraph(const WaitGraph&) = delete;
  WaitGraph& operator=(const WaitGraph&) = delete;

  // Those of `others` that some waiter waits for, or may.
  [[nodiscard]] RankSet awaited_among(const RankSet& others) const;
  // The waiters that wait, through known edges, for themselves and for no one who does not wait for them in turn.
  [[nodiscard]] RankSet cycle() const;
  // "0-1 → all_reduce #46 → 2 → recv → 3". Waiters with no known edge are taken to wait for `ends`.
  [[nodiscard]] std::string chain_to(const RankSet& ends) const;

  std::map<Rank, Waiter> waiters;

 private:
  const RankSet* shared(RankSet ranks) { return &*sets_.insert(std::move(ranks)).first; }

  std::set<RankSet> sets_;  // thousands of ranks may wait for the same thousands
};

}  // namespace rankwatch
