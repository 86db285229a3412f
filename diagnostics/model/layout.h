// Which ranks a job has, and where they run.
#pragma once

#include <utility>

#include "diagnostics/model/seen.h"

namespace rankwatch {

class JobLayout {
 public:
  explicit JobLayout(const Manifest& manifest)
      : hosts_{manifest.nodes}, roles_{manifest.roles}, is_guest_{manifest.is_guest} {}

  void fold(Origin origin, const Launched& event);
  void fold(Origin origin, const RankStarted& event);
  void fold(Origin origin, const Stacks& event);
  void fold(Origin origin, const Joined& event);

  // For ranks that were found below the commands: so many, of which none has started.
  void renumber(int world_size);
  [[nodiscard]] bool has_found_ranks() const { return has_found_ranks_; }

  [[nodiscard]] int world_size() const { return static_cast<int>(node_of_rank_.size()); }
  [[nodiscard]] bool has(Rank rank) const { return rank >= 0 && rank < world_size(); }
  [[nodiscard]] RankSet all_but(const RankSet& ranks) const;
  [[nodiscard]] Node node_of(Rank rank) const { return has(rank) ? node_of_rank_[rank] : Node{0}; }
  [[nodiscard]] std::set<Node> nodes_of(const RankSet& ranks) const;
  [[nodiscard]] RankSet ranks_on(Node node) const;
  // Empty for a host that the logs do not name.
  [[nodiscard]] std::string host_of(Node node) const { return hosts_.at(node).name(); }
  // Null in a job without roles.
  [[nodiscard]] const Role* role_of(Rank rank) const;
  [[nodiscard]] bool serves(Rank rank) const { return role_of(rank) != nullptr && role_of(rank)->serves; }
  // The rank that a process belongs to, as far as its start and the snapshots tell.
  [[nodiscard]] std::optional<Rank> rank_of(Node node, Pid pid) const;

  std::map<Rank, Pid> pids;  // of the ranks' first processes

 private:
  std::vector<Host> hosts_;
  std::vector<Role> roles_;
  std::vector<Node> node_of_rank_;
  std::vector<int> role_of_rank_;
  std::map<std::pair<Node, Pid>, Rank> first_processes_;
  std::map<std::pair<Node, Pid>, Rank> latest_processes_;  // of each node's last snapshot; loader workers come and go
  bool is_guest_;
  bool is_launched_ = false;
  bool has_found_ranks_ = false;
};

}  // namespace rankwatch
