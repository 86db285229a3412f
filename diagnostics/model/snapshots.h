// The latest snapshots: all stacks, GPU states and connect probes of one moment.
#pragma once

#include <algorithm>

#include "diagnostics/model/seen.h"

namespace rankwatch {

struct NodeGpus {
  Gpus state;
  std::string problem;
};

struct Snapshot {
  // When many ranks have the same stacks, only some are stored in full. These give a rank's own, or the ones that stand
  // for them. The rank must be in `ranks`.
  [[nodiscard]] const RankStacks& processes_of(Rank rank) const {
    return standing_for(rank, &RankStacks::processes_like);
  }
  [[nodiscard]] const std::vector<Collective>& collectives_of(Rank rank) const {
    return standing_for(rank, &RankStacks::collectives_like).collectives;
  }
  // The ranks, by the one whose processes stand for theirs.
  [[nodiscard]] std::map<Rank, RankSet> kinds() const;
  [[nodiscard]] bool is_complete() const {
    return std::min({with_stacks.size(), gpus.size(), unreachable.size()}) >= asked.nodes.size();
  }
  [[nodiscard]] const RankStacks& standing_for(Rank rank, std::optional<Rank> RankStacks::*like) const;

  SnapshotAsked asked;
  Millis time{};
  std::map<Rank, RankStacks> ranks;
  std::set<Node> with_stacks;
  std::map<Node, NodeGpus> gpus;
  std::map<Node, std::vector<Node>> unreachable;
  std::optional<std::string> ras;
};

inline Citation cite(const Snapshot& snapshot) { return {SnapshotAsked::kType, snapshot.time}; }

class SnapshotStore {
 public:
  explicit SnapshotStore(const Manifest& manifest) : node_count_{static_cast<int>(manifest.nodes.size())} {}

  void fold(Origin origin, const SnapshotAsked& event);
  void fold(Origin origin, const GpuState& event);
  void fold(Origin origin, const Reach& event);
  void fold(Origin origin, const Joined& /*event*/) { node_count_ = std::max(node_count_, origin.node + 1); }
  void fold(Origin origin, const RasAnswer& event);
  void add(Origin origin, Stacks stacks);

  // Each of these gives null if there is none.
  [[nodiscard]] const Snapshot* find(int number) const { return all_.contains(number) ? &all_.at(number) : nullptr; }
  // Of those that have stacks.
  [[nodiscard]] const Snapshot* last(std::optional<Occasion> occasion = {}) const;
  [[nodiscard]] const Snapshot* first_since(Millis time, Occasion occasion) const;

  [[nodiscard]] const std::map<int, Snapshot>& all() const { return all_; }

 private:
  int node_count_;
  std::map<int, Snapshot> all_;
};

}  // namespace rankwatch
