// Who waits for whom, across nodes.
#pragma once

#include "diagnostics/model/nccl_ledger.h"

namespace rankwatch {

class WaitGraph {
 public:
  struct Waiter {
    AwaitedCall call;
    const RankSet* awaited = nullptr;  // empty where the evidence does not say
  };
  // Ranks that wait in the same call for the same ranks.
  struct Link {
    RankSet from;
    AwaitedCall call;
    RankSet to;
  };

  // The edges come from the ranks' own calls and connections, else from the flight recorders, else from NCCL.
  WaitGraph(const Stall& stall, const Collectives& collectives, const NcclLedger& nccl);
  WaitGraph(const WaitGraph&) = delete;
  WaitGraph& operator=(const WaitGraph&) = delete;

  // Those of `others` that some waiter waits for, or may.
  [[nodiscard]] RankSet awaited_among(const RankSet& others) const;
  // The waiters that wait, through known edges, for themselves and for no one who does not wait for them in turn.
  [[nodiscard]] RankSet cycle() const;
  // The first few links, each going on from the last where it can. Waiters with no known edge are taken to wait for
  // `ends`.
  [[nodiscard]] std::vector<Link> links_to(const RankSet& ends) const;

  std::map<Rank, Waiter> waiters;

 private:
  const RankSet* shared(RankSet ranks) { return &*sets_.insert(std::move(ranks)).first; }

  std::set<RankSet> sets_;  // thousands of ranks may wait for the same thousands
};

// Reports show so many links of a chain. `links_to` gives one more if there are more.
constexpr std::size_t kMostLinks = 8;

}  // namespace rankwatch
