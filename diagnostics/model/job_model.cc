#include "diagnostics/model/job_model.h"

#include <algorithm>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/model/stacks/profile_summary.h"

namespace rankwatch {
namespace {

constexpr std::size_t kKeptSnapshots = 8;
constexpr std::size_t kKeptRounds = 8;
constexpr std::size_t kNamedHosts = 4;
constexpr std::size_t kMostOfAKind = 4096;  // of what may recur for as long as a job runs
constexpr Millis kEvictionTime = 3s;

// The first and the latest stay.
template <typename Item>
void add_bounded(std::vector<Item>& items, Item item, std::size_t most = kMostOfAKind) {
  if (items.size() >= most) items.erase(items.begin() + most / 4, items.begin() + most / 2);
  items.push_back(std::move(item));
}

NodeGpus gpus_of(const GpuState& event) {
  auto state = parse_smi_xml(event.xml);
  if (!state || state->gpus.empty()) state = parse_smi_table(event.table);
  NodeGpus gpus{.state = state.value_or(Gpus{}), .problem = event.problem};
  const auto said = split(printable(event.table), "\r\n");
  if (!state && !said.empty())
    gpus.problem += strf("{}nvidia-smi said: {}", event.problem.empty() ? "" : "; ", shortened(said.front(), 160));
  if (gpus.state.gpus.empty() && gpus.problem.empty()) gpus.problem = "nvidia-smi lists no GPU";
  return gpus;
}

}  // namespace

std::map<Rank, RankSet> Snapshot::kinds() const {
  std::map<Rank, RankSet> found;
  for (const auto& [rank, stacks] : ranks) found[processes_of(rank).rank].insert(rank);
  return found;
}

void JobModel::add(const Record& record) {
  latest = std::max(latest, record.time);
  if (!frozen) now = latest;
  std::visit([&](const auto& event) { fold(record, event); }, record.event);
}

void JobModel::fold(const Record& record, const Launched& event) {
  if (launched) return;
  launched = event;
  launched_at = record.time;
  for (Node node = 0; node < std::min(std::ssize(event.ranks_per_node), std::ssize(manifest.nodes)); ++node) {
    node_of_rank_.insert(node_of_rank_.end(), std::max(event.ranks_per_node[node], 0), node);
  }
  const auto is_node = [&](Node node) { return node >= 0 && node < std::ssize(manifest.nodes); };
  if (!event.node_of_rank.empty() && std::all_of(event.node_of_rank.begin(), event.node_of_rank.end(), is_node))
    node_of_rank_ = event.node_of_rank;
  if (event.world_size > 0) node_of_rank_.assign(event.world_size, 0);
  timelines.restart(record.time);
}

void JobModel::fold(const Record& record, const StartFailed& event) {
  start_failures.push_back({record.time, record.node.value_or(0), event});
  frozen = true;
}

void JobModel::fold(const Record& /*record*/, const RankGone& event) {
  if (!frozen) running.erase(event.rank);
}

void JobModel::fold(const Record& record, const RankStarted& event) {
  if (event.rank < 0 || event.rank >= world_size()) return;
  node_of_rank_[event.rank] = record.node.value_or(0);
  pids[event.rank] = event.pid;
  rank_of_pid_[{record.node.value_or(0), event.pid}] = event.rank;
  if (!frozen) running.insert(event.rank);
}

void JobModel::fold(const Record& record, const Dying& event) {
  if (!stopping)
    add_bounded(dying, {record.time, record.node.value_or(0), event}, kMostOfAKind + 2 * node_of_rank_.size());
}

void JobModel::fold(const Record& record, const RankEnded& event) {
  ends.push_back({record.time, record.node.value_or(0), event});
  // Our signal reaches one node before another, whose ranks may fail for the loss of their peers.
  if (stopping && stopping->cause != StopCause::failure && stopping->cause != StopCause::finished)
    ends.back().event.after_our_signal = true;
  frozen |= event.failed();
  if (frozen) return;
  running.erase(event.rank);
  timelines.restart(record.time);
}

void JobModel::fold(const Record& /*record*/, const Dumped& event) { dumps[event.rank] = event.collectives; }

void JobModel::fold(const Record& record, const ProfileSummary& event) {
  // Under a limit, slowness is what the user asked for.
  const bool was_limited =
      std::any_of(limits.begin(), limits.end(), [](const Seen<Limited>& one) { return !one.event.limits.empty(); });
  if (frozen || was_limited || !shows_steady_work(event)) return;
  add_bounded(paces, {record.time, 0, event});
  // Of older rounds only the rate is of use.
  if (paces.size() > kKeptRounds) paces[paces.size() - kKeptRounds - 1].event.ranks = {};
}

void JobModel::fold(const Record& record, const Limited& event) {
  limits.push_back({record.time, record.node.value_or(0), event});
  if (!event.limits.empty()) paces.clear();
}

void JobModel::fold(const Record& record, const Inventory& event) {
  inventories[event.topic][record.node.value_or(0)] = event.facts;
}

void JobModel::fold(const Record& record, const Counters& event) {
  if (frozen) return;
  timelines.add(record.time, event);
  memory.add(record.time, event);
}

void JobModel::fold(const Record& record, const StackPoll& event) {
  if (!frozen) timelines.add(record.time, event);
}

void JobModel::fold(const Record& record, const SnapshotAsked& event) {
  snapshots[event.snapshot] = {.asked = event, .time = record.time};
  if (snapshots.size() <= kKeptSnapshots) return;
  // Each occasion keeps its latest.
  for (const auto& [number, old] : snapshots) {
    if (&old == last_snapshot(old.asked.occasion)) continue;
    snapshots.erase(int{number});
    return;
  }
}

void JobModel::fold(const Record& record, const Stacks& event) {
  const auto found = snapshots.find(event.snapshot);
  if (found == snapshots.end()) return;
  found->second.with_stacks.insert(record.node.value_or(0));
  for (const auto& rank : event.ranks) {
    found->second.ranks[rank.rank] = rank;
    for (const auto& process : rank.processes) rank_of_pid_[{record.node.value_or(0), process.pid}] = rank.rank;
  }
}

void JobModel::fold(const Record& record, const GpuState& event) {
  if (snapshots.contains(event.snapshot)) snapshots[event.snapshot].gpus[record.node.value_or(0)] = gpus_of(event);
}

void JobModel::fold(const Record& record, const Reach& event) {
  if (!snapshots.contains(event.snapshot)) return;
  auto& nodes = snapshots[event.snapshot].unreachable[record.node.value_or(0)] = event.unreachable;
  std::erase_if(nodes, [&](Node node) { return node < 0 || node >= std::ssize(manifest.nodes); });
}

void JobModel::fold(const Record& record, const Health& event) {
  if (stopping) return;
  auto& [first, last] = health.try_emplace(record.node.value_or(0), NodeHealth{.first = event}).first->second;
  if (first.state.gpus.empty()) first.state = event.state;
  // After a failure, who held a GPU's memory at the time matters more than who holds it now.
  const auto before = std::exchange(last, event).state.gpus;
  for (std::size_t index = 0; frozen && index < std::min(before.size(), last.state.gpus.size()); ++index) {
    auto& processes = last.state.gpus[index].processes;
    if (processes.size() < before[index].processes.size()) processes = before[index].processes;
  }
}

void JobModel::fold(const Record& record, const Xid& event) {
  if (stopping) return;
  const auto same = std::find_if(xids.begin(), xids.end(), [&](const Seen<Xid>& old) {
    return old.node == record.node && old.event.pci == event.pci && old.event.xid == event.xid;
  });
  auto& seen = same != xids.end() ? *same : xids.emplace_back(Seen<Xid>{record.time, record.node.value_or(0), event});
  seen.time = record.time;
  if (!event.line.empty()) seen.event.line = event.line;
}

void JobModel::fold(const Record& /*record*/, const LastCalls& event) { last_calls[event.rank] = event.communicators; }

void JobModel::fold(const Record& record, const NcclSaid& event) {
  if (!event.transport.empty()) nccl_transports[record.node.value_or(0)].insert(event.transport);
  if (!event.warning.empty() && !stopping) nccl_warnings[event.rank].push_back(event.warning);
}

void JobModel::fold(const Record& /*record*/, const RasAnswer& event) {
  if (snapshots.contains(event.snapshot)) snapshots[event.snapshot].ras = event.reply;
}

void JobModel::fold(const Record& /*record*/, const NcclBenchmark& event) { nccl_benchmark = event; }

void JobModel::fold(const Record& record, const NodeSilent& /*event*/) {
  (frozen ? silent_later : silent).insert(record.node.value_or(0));
}

void JobModel::fold(const Record& record, const NodeBack& /*event*/) {
  silent_later.erase(record.node.value_or(0));
  if (frozen) return;
  silent.erase(record.node.value_or(0));
  timelines.restart(record.time);
}

void JobModel::fold(const Record& record, const NodeLost& event) {
  if (stopping) {
    silent_later.insert(record.node.value_or(0));
    warnings.push_back(strf("{} was lost while the job was stopping: {}", host_of(record.node.value_or(0)), event.why));
    return;
  }
  lost_nodes.push_back({record.time, record.node.value_or(0), event});
  frozen = true;
}

// Slurm's signal reaches all at once, so a rank may be heard of first. An earlier end has a cause of its own.
void JobModel::fold(const Record& record, const Evicted& event) {
  if (frozen && !evicted && record.time - now > kEvictionTime) return;
  if (!evicted || contains(event.notice, "DUE TO") || evicted->notice.empty()) evicted = event;
  frozen = true;
}

void JobModel::fold(const Record& /*record*/, const Stopping& event) {
  if (!stopping) stopping = event;
  frozen = true;
}

void JobModel::fold(const Record& /*record*/, const SignalPassed& event) { add_bounded(passed_signals, event.signal); }

void JobModel::fold(const Record& record, const Warning& event) {
  add_bounded(warnings, record.node ? strf("{}: {}", host_of(*record.node), event.text) : event.text);
}

void JobModel::fold(const Record& /*record*/, const Ended& event) { ended = event; }

Node JobModel::node_of(Rank rank) const { return rank >= 0 && rank < world_size() ? node_of_rank_[rank] : 0; }

std::set<Node> JobModel::nodes_of(const RankSet& ranks) const {
  std::set<Node> nodes;
  for (const Rank rank : ranks) nodes.insert(node_of(rank));
  return nodes;
}

RankSet JobModel::ranks_on(Node node) const {
  RankSet ranks;
  for (Rank rank = 0; rank < world_size(); ++rank) {
    if (node_of_rank_[rank] == node) ranks.insert(rank);
  }
  return ranks;
}

std::string JobModel::name_hosts(const std::set<Node>& nodes) const {
  Strings names;
  for (const Node node : nodes) {
    if (names.size() < kNamedHosts) names.push_back(host_of(node));
  }
  return join(names, ", ") + (nodes.size() > names.size() ? strf(" and {} more", nodes.size() - names.size()) : "");
}

std::string JobModel::name_ranks_and_hosts(const RankSet& ranks) const {
  const auto* role = ranks.empty() ? nullptr : role_of(*ranks.begin());
  const bool is_named = role != nullptr && !role->name.empty() &&
                        std::all_of(ranks.begin(), ranks.end(), [&](Rank rank) { return role_of(rank) == role; });
  auto nodes = nodes_of(ranks);
  std::erase_if(nodes, [&](Node node) { return host_of(node).empty(); });
  return strf("{}{}{}", name_ranks(ranks), is_named ? strf(" ({})", printable(role->name)) : "",
              nodes.empty() ? "" : " on " + name_hosts(nodes));
}

const Role* JobModel::role_of(Rank rank) const {
  if (!launched || rank < 0 || rank >= std::ssize(launched->role_of_rank)) return nullptr;
  const auto role = static_cast<std::size_t>(launched->role_of_rank[rank]);
  return role < manifest.roles.size() ? &manifest.roles[role] : nullptr;
}

std::optional<Rank> JobModel::rank_of(Node node, int pid) const {
  const auto found = rank_of_pid_.find({node, pid});
  return found != rank_of_pid_.end() ? std::optional{found->second} : std::nullopt;
}

NodeGpus JobModel::gpus_on(Node node, const Snapshot* snapshot) const {
  const bool has_tool = snapshot != nullptr && snapshot->gpus.contains(node);
  const auto* last = health.contains(node) ? &health.at(node).latest : nullptr;
  if (last == nullptr || (has_tool && (last->from_tool || (last->state.gpus.empty() && last->problem.empty()))))
    return has_tool ? snapshot->gpus.at(node) : NodeGpus{};
  return {last->state.gpus.empty() && has_tool ? snapshot->gpus.at(node).state : last->state, last->problem};
}

bool JobModel::has_dying_rank() const {
  RankSet ended;
  for (const auto& end : ends) ended.insert(end.event.rank);
  return std::any_of(dying.begin(), dying.end(), [&](const Seen<Dying>& one) {
    return pids.contains(one.event.rank) && pids.at(one.event.rank) == one.event.pid && !ended.contains(one.event.rank);
  });
}

const Snapshot* JobModel::snapshot(int number) const {
  return snapshots.contains(number) ? &snapshots.at(number) : nullptr;
}

const Snapshot* JobModel::last_snapshot(std::optional<Occasion> occasion) const {
  for (auto entry = snapshots.rbegin(); entry != snapshots.rend(); ++entry) {
    const auto& found = entry->second;
    if (!found.with_stacks.empty() && (!occasion || found.asked.occasion == *occasion)) return &found;
  }
  return nullptr;
}

}  // namespace rankwatch
