#include "diagnostics/model/snapshots.h"

#include "common/base/strf.h"
#include "diagnostics/import/parsers/nvidia_smi.h"

namespace rankwatch {
namespace {

constexpr std::size_t kKeptSnapshots = 8;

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

const RankStacks& Snapshot::standing_for(Rank rank, std::optional<Rank> RankStacks::*like) const {
  const auto& own = ranks.at(rank);
  return own.*like && ranks.contains(*(own.*like)) ? ranks.at(*(own.*like)) : own;
}

std::map<Rank, RankSet> Snapshot::kinds() const {
  std::map<Rank, RankSet> found;
  for (const auto& [rank, stacks] : ranks) found[processes_of(rank).rank].insert(rank);
  return found;
}

// When there are too many, the oldest goes that is not the latest of its occasion.
void SnapshotStore::fold(Origin origin, const SnapshotAsked& event) {
  all_[event.snapshot] = {.asked = event, .time = origin.time};
  if (all_.size() <= kKeptSnapshots) return;
  const auto oldest = std::find_if(all_.begin(), all_.end(), [this](const auto& entry) {
    return &entry.second != last(entry.second.asked.occasion);
  });
  all_.erase(oldest);
}

void SnapshotStore::add(Origin origin, Stacks stacks) {
  const auto found = all_.find(stacks.snapshot);
  if (found == all_.end()) return;
  found->second.with_stacks.insert(origin.node);
  for (auto& rank : stacks.ranks) {
    const Rank number = rank.rank;
    rank.last_errors = std::string{};  // the importer has read it
    found->second.ranks[number] = std::move(rank);
  }
}

void SnapshotStore::fold(Origin origin, const GpuState& event) {
  if (all_.contains(event.snapshot)) all_[event.snapshot].gpus[origin.node] = gpus_of(event);
}

void SnapshotStore::fold(Origin origin, const Reach& event) {
  if (!all_.contains(event.snapshot)) return;
  auto& nodes = all_[event.snapshot].unreachable[origin.node] = event.unreachable;
  std::erase_if(nodes, [this](Node node) { return node < 0 || node >= node_count_; });
}

void SnapshotStore::fold(Origin /*origin*/, const RasAnswer& event) {
  if (all_.contains(event.snapshot)) all_[event.snapshot].ras = event.reply;
}

const Snapshot* SnapshotStore::last(std::optional<Occasion> occasion) const {
  for (auto entry = all_.rbegin(); entry != all_.rend(); ++entry) {
    const auto& found = entry->second;
    if (!found.with_stacks.empty() && (!occasion || found.asked.occasion == *occasion)) return &found;
  }
  return nullptr;
}

const Snapshot* SnapshotStore::first_since(Millis time, Occasion occasion) const {
  for (const auto& [number, snapshot] : all_) {
    if (snapshot.asked.occasion == occasion && snapshot.time >= time && !snapshot.with_stacks.empty()) return &snapshot;
  }
  return nullptr;
}

}  // namespace rankwatch
