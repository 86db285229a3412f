#include "diagnostics/model/layout.h"

#include <algorithm>

namespace rankwatch {

void JobLayout::fold(Origin /*origin*/, const Launched& event) {
  if (std::exchange(is_launched_, true)) return;
  for (Node node = 0; node < std::min(std::ssize(event.ranks_per_node), std::ssize(hosts_)); ++node)
    node_of_rank_.insert(node_of_rank_.end(), static_cast<std::size_t>(std::max(event.ranks_per_node[node], 0)), node);
  const auto is_node = [&](Node node) { return node >= 0 && node < std::ssize(hosts_); };
  if (!event.node_of_rank.empty() && std::all_of(event.node_of_rank.begin(), event.node_of_rank.end(), is_node))
    node_of_rank_ = event.node_of_rank;
  if (event.world_size > 0) node_of_rank_.assign(static_cast<std::size_t>(event.world_size), Node{0});
  role_of_rank_ = event.role_of_rank;
  if (is_guest_) fold({.node = static_cast<int>(hosts_.size()) - 1}, Joined{hosts_.back().host});
}

// Some platforms do not say how many copies there are, so a run may grow. Each copy has one command.
void JobLayout::fold(Origin origin, const Joined& event) {
  if (origin.node >= std::ssize(hosts_)) hosts_.resize(origin.node + 1);
  hosts_[origin.node].host = event.host;
  while (is_launched_ && !has_found_ranks_ && node_of_rank_.size() < hosts_.size())
    node_of_rank_.emplace_back(static_cast<int>(node_of_rank_.size()));
}

void JobLayout::renumber(int world_size) {
  has_found_ranks_ = true;
  node_of_rank_.assign(static_cast<std::size_t>(world_size), Node{0});
  role_of_rank_.clear();
  pids.clear();
  first_processes_.clear();
  latest_processes_.clear();
}

void JobLayout::fold(Origin origin, const RankStarted& event) {
  if (!has(event.rank)) return;
  node_of_rank_[event.rank] = origin.node;
  pids[event.rank] = event.pid;
  first_processes_[{origin.node, event.pid}] = event.rank;
}

void JobLayout::fold(Origin origin, const Stacks& event) {
  RankSet ranks;
  for (const auto& rank : event.ranks) ranks.insert(rank.rank);
  for (auto entry = latest_processes_.lower_bound({origin.node, 0});
       entry != latest_processes_.end() && entry->first.first == origin.node;)
    entry = ranks.contains(entry->second) ? latest_processes_.erase(entry) : std::next(entry);
  for (const auto& rank : event.ranks) {
    for (const auto& process : rank.processes) latest_processes_[{origin.node, process.pid}] = rank.rank;
  }
}

RankSet JobLayout::all_but(const RankSet& ranks) const {
  RankSet rest;
  for (Rank rank = 0; rank < world_size(); ++rank) {
    if (!ranks.contains(rank)) rest.insert(rest.end(), rank);
  }
  return rest;
}

std::set<Node> JobLayout::nodes_of(const RankSet& ranks) const {
  std::set<Node> nodes;
  for (const Rank rank : ranks) nodes.insert(node_of(rank));
  return nodes;
}

RankSet JobLayout::ranks_on(Node node) const {
  RankSet ranks;
  for (Rank rank = 0; rank < world_size(); ++rank) {
    if (node_of_rank_[rank] == node) ranks.insert(rank);
  }
  return ranks;
}

const Role* JobLayout::role_of(Rank rank) const {
  if (rank < 0 || rank >= std::ssize(role_of_rank_)) return nullptr;
  const auto role = static_cast<std::size_t>(role_of_rank_[rank]);
  return role < roles_.size() ? &roles_[role] : nullptr;
}

std::optional<Rank> JobLayout::rank_of(Node node, Pid pid) const {
  for (const auto* processes : {&first_processes_, &latest_processes_}) {
    if (const auto found = processes->find({node, pid}); found != processes->end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace rankwatch
