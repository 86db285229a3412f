// A run's records, folded into what the rules ask about. The live coordinator and `report` fold the same records.
#pragma once

#include <algorithm>
#include <memory>

#include "common/records/gpus.h"
#include "diagnostics/model/memory_curve.h"
#include "diagnostics/model/timelines.h"

namespace rankwatch {

template <typename Event>
struct Seen {
  Millis time{};
  Node node = 0;
  Event event;
};

struct LogFindings;

struct NodeGpus {
  Gpus state;
  std::string problem;
};

struct NodeHealth {
  Health first;
  Health latest;
};

struct Snapshot {
  SnapshotAsked asked;
  Millis time{};
  std::map<Rank, RankStacks> ranks;
  std::set<Node> with_stacks;
  std::map<Node, NodeGpus> gpus;
  std::map<Node, std::vector<Node>> unreachable;
  std::optional<std::string> ras;

  // Of a rank in `ranks`: its own, or those that stand for them.
  [[nodiscard]] const RankStacks& processes_of(Rank rank) const {
    return standing_for(rank, &RankStacks::processes_like);
  }
  [[nodiscard]] const std::vector<Collective>& collectives_of(Rank rank) const {
    return standing_for(rank, &RankStacks::collectives_like).collectives;
  }
  [[nodiscard]] const RankStacks& standing_for(Rank rank, std::optional<Rank> RankStacks::*like) const {
    const auto& own = ranks.at(rank);
    return own.*like && ranks.contains(*(own.*like)) ? ranks.at(*(own.*like)) : own;
  }
  // The ranks, by the one whose processes stand for theirs.
  [[nodiscard]] std::map<Rank, RankSet> kinds() const;

  [[nodiscard]] bool is_complete() const {
    return std::min({with_stacks.size(), gpus.size(), unreachable.size()}) >= asked.nodes.size();
  }
};

class JobModel {
 public:
  explicit JobModel(Manifest run) : manifest{std::move(run)}, timelines{manifest.policy} {}

  void add(const Record& record);

  [[nodiscard]] int world_size() const { return static_cast<int>(node_of_rank_.size()); }
  [[nodiscard]] Node node_of(Rank rank) const;
  [[nodiscard]] std::set<Node> nodes_of(const RankSet& ranks) const;
  [[nodiscard]] RankSet ranks_on(Node node) const;
  [[nodiscard]] std::string host_of(Node node) const { return manifest.nodes.at(node).name(); }
  // "n1, n2", "n1, n2, n3 and 5 more"
  [[nodiscard]] std::string name_hosts(const std::set<Node>& nodes) const;
  // "rank 3 on n2"
  [[nodiscard]] std::string name_ranks_and_hosts(const RankSet& ranks) const;
  // Null in a job without roles.
  [[nodiscard]] const Role* role_of(Rank rank) const;
  [[nodiscard]] bool serves(Rank rank) const { return role_of(rank) != nullptr && role_of(rank)->serves; }
  // As far as its start and the snapshots tell.
  [[nodiscard]] std::optional<Rank> rank_of(Node node, int pid) const;
  // From NVML where the node has it, else from the snapshot, which may be null.
  [[nodiscard]] NodeGpus gpus_on(Node node, const Snapshot* snapshot) const;
  // One whose first process has said that it is about to die, and has not ended yet.
  [[nodiscard]] bool has_dying_rank() const;
  [[nodiscard]] const Snapshot* snapshot(int number) const;
  // The latest that has stacks, or null.
  [[nodiscard]] const Snapshot* last_snapshot(std::optional<Occasion> occasion = {}) const;

  Manifest manifest;
  std::shared_ptr<const LogFindings> logs;  // set where it comes from logs, and not from a run
  Millis latest{};                          // the time of the last record

  // These stop changing when the job fails or is told to stop: what follows is aftermath.
  Millis now{};
  Timelines timelines;
  MemoryCurves memory;
  RankSet running;
  std::set<Node> silent;
  bool frozen = false;

  std::optional<Launched> launched;
  Millis launched_at{};
  std::map<Rank, int> pids;
  std::vector<Seen<Dying>> dying;
  std::vector<Seen<RankEnded>> ends;
  std::map<Rank, std::vector<Collective>> dumps;
  std::map<Rank, std::vector<Communicator>> last_calls;
  std::map<Node, std::set<std::string>> nccl_transports;
  std::map<Rank, Strings> nccl_warnings;
  std::optional<NcclBenchmark> nccl_benchmark;
  std::map<Node, NodeHealth> health;
  std::vector<Seen<Xid>> xids;              // the latest of each kind and GPU
  std::vector<Seen<ProfileSummary>> paces;  // those that show steady work
  std::vector<Seen<Limited>> limits;
  std::map<std::string, std::map<Node, Environment>> inventories;
  std::vector<Seen<StartFailed>> start_failures;
  std::vector<Seen<NodeLost>> lost_nodes;
  std::set<Node> silent_later;  // found silent or lost only after the failure
  std::map<int, Snapshot> snapshots;
  std::optional<Evicted> evicted;
  std::optional<Stopping> stopping;
  std::vector<int> passed_signals;
  Strings warnings;
  std::optional<Ended> ended;

 private:
  void fold(const Record& record, const Launched& event);
  void fold(const Record& record, const StartFailed& event);
  void fold(const Record& record, const RankStarted& event);
  void fold(const Record& record, const RankGone& event);
  void fold(const Record& record, const Dying& event);
  void fold(const Record& record, const RankEnded& event);
  void fold(const Record& record, const Dumped& event);
  void fold(const Record& record, const ProfileSummary& event);
  void fold(const Record& record, const Limited& event);
  void fold(const Record& record, const Inventory& event);
  void fold(const Record& record, const Counters& event);
  void fold(const Record& record, const StackPoll& event);
  void fold(const Record& record, const SnapshotAsked& event);
  void fold(const Record& record, const Stacks& event);
  void fold(const Record& record, const GpuState& event);
  void fold(const Record& record, const Reach& event);
  void fold(const Record& record, const Health& event);
  void fold(const Record& record, const Xid& event);
  void fold(const Record& record, const LastCalls& event);
  void fold(const Record& record, const NcclSaid& event);
  void fold(const Record& record, const RasAnswer& event);
  void fold(const Record& record, const NcclBenchmark& event);
  void fold(const Record& record, const NodeSilent& event);
  void fold(const Record& record, const NodeBack& event);
  void fold(const Record& record, const NodeLost& event);
  void fold(const Record& record, const Evicted& event);
  void fold(const Record& record, const Stopping& event);
  void fold(const Record& record, const SignalPassed& event);
  void fold(const Record& record, const Warning& event);
  void fold(const Record& record, const Ended& event);

  std::vector<Node> node_of_rank_;
  std::map<std::pair<Node, int>, Rank> rank_of_pid_;
};

}  // namespace rankwatch
