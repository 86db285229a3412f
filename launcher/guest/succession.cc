#include "launcher/guest/succession.h"

#include <algorithm>

namespace rankwatch {
namespace {

constexpr std::size_t kMostSuccessors = 3;

}  // namespace

void Succession::on_join(const Peer& copy) {
  if (!copy.address.empty()) copies_[copy.node] = copy;
  newcomers_.insert(copy.node);
  has_changed_ = true;
}

// A host may die with all its copies, so the first copy of each other host comes before any second one.
std::vector<Peer> Succession::successors() const {
  std::set<std::string> hosts{model_.layout.host_of(own_)};
  std::vector<Peer> chosen;
  std::vector<Peer> others;
  for (const Node node : members_.responsive()) {
    if (node != own_ && copies_.contains(node) && !model_.commands.ends.contains(static_cast<int>(node)))
      (hosts.insert(model_.layout.host_of(node)).second ? chosen : others).push_back(copies_.at(node));
  }
  chosen.insert(chosen.end(), others.begin(), others.end());
  chosen.resize(std::min(chosen.size(), kMostSuccessors));
  return chosen;
}

// The first record is this coordinator's own copy.
std::vector<Record> Succession::recap() const {
  const auto& commands = model_.commands;
  std::vector<Record> records{{.node = own_, .event = Joined{model_.layout.host_of(own_)}}};
  for (const auto& [command, pid] : commands.layout.pids) {
    const Node node = commands.layout.node_of(command);
    records.push_back({.node = node, .event = Joined{model_.layout.host_of(node)}});
    records.push_back({.node = node, .event = RankStarted{command, pid}});
  }
  if (model_.layout.has_found_ranks()) {
    records.push_back({.event = RanksFound{model_.layout.world_size()}});
    for (const auto& [rank, pid] : model_.layout.pids)
      records.push_back({.node = model_.layout.node_of(rank), .event = RankStarted{rank, pid, true}});
    for (const auto& [rank, end] : model_.run.ends) records.push_back({.node = end.node, .event = end.event});
  }
  for (const auto& [command, end] : commands.ends) records.push_back({.node = end.node, .event = end.event});
  return records;
}

void Succession::announce() {
  if (!std::exchange(has_changed_, false)) return;
  const auto copies = successors();
  std::vector<Node> nodes;
  nodes.reserve(copies.size());
  for (const auto& copy : copies) nodes.push_back(copy.node);
  auto receivers = std::exchange(newcomers_, {});
  if (std::exchange(announced_, nodes) != nodes) receivers = members_.unfinished();
  for (const Node node : nodes) receivers.erase(node);
  for (const Node node : receivers) members_.send(node, Successors{copies});
  const Order with_recap = Successors{copies, nodes.empty() ? std::vector<Record>{} : recap()};
  for (const Node node : nodes) members_.send(node, with_recap);
}

}  // namespace rankwatch
