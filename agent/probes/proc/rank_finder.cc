#include "agent/probes/proc/rank_finder.h"

#include <set>

#include "agent/probes/proc/own_rank.h"
#include "agent/probes/proc/rank_variables.h"
#include "common/base/files.h"
#include "common/base/rank_set.h"

namespace rankwatch {
namespace {

constexpr Millis kShortestLookGap = 200ms;
constexpr Millis kLongestLookGap = 10min;

int master_port_in(const Environment& variables) {
  return parse_number<std::uint16_t>(variable_of(variables, "MASTER_PORT")).value_or(0);
}

}  // namespace

// A process that has a new child is looked at again first, so that what the child has inherited is known as such.
void RankFinder::note(const ProcessInfo& info) {
  auto& process = processes_[info.pid];
  if (process.start_time != info.start_time) process = {.start_time = info.start_time};
  if (process.first_seen != 0ms && process.name == info.name) return;
  process.name = info.name;
  process.is_python = base_name(read_link(proc_path(info.pid, "exe"))).starts_with("python");
  process.now = process.at_start = numbering_variables(variables_at_start(info.pid).value_or(Environment{}));
  process.next_look = process.first_seen = monotonic_now();
  if (const auto parent = processes_.find(info.parent); parent != processes_.end()) parent->second.next_look = 0ms;
}

// Ranks get their numbers early, so the gaps between the looks grow with a process's age.
void RankFinder::look_at(Pid pid, Process& process) {
  const auto now = monotonic_now();
  if (process.group || now < process.next_look) return;
  process.next_look = now + std::clamp((now - process.first_seen) / 2, kShortestLookGap, kLongestLookGap);
  if (auto variables = live_environment(pid)) process.now = numbering_variables(std::move(*variables));
  if (const auto group = torch_group_of(pid))
    process.group = {group->rank, group->world_size, master_port_in(process.now)};
}

void RankFinder::find_below(Rank command, const std::vector<ProcessInfo>& tree, std::vector<FoundRank>& found) {
  auto& root = processes_.at(tree.front().pid);
  std::vector<std::pair<const Process*, FoundRank>> numbered;
  for (const auto& info : tree) {
    auto& process = processes_.at(info.pid);
    const auto parent = processes_.find(info.parent);
    process.parent = &process == &root ? nullptr : parent != processes_.end() ? &parent->second : &root;
    const auto* above = process.parent;
    process.group_above = above == nullptr ? nullptr : above->group ? &*above->group : above->group_above;
    if (process.group_above == nullptr || process.at_start != above->at_start) look_at(info.pid, process);

    auto group = process.group;
    // A forked worker has a copy of its rank's group.
    if (process.group_above != nullptr && (!group || group->rank == process.group_above->rank)) continue;
    if (!group) {
      const auto number = above == nullptr ? number_in_variables(process.now, {&process.at_start})
                                           : number_in_variables(process.now, {&above->at_start, &above->now});
      if (number) group = {number->rank, number->world_size, master_port_in(process.now)};
    }
    if (!group || group->rank < 0 || group->rank >= group->world_size || group->world_size > kMostRanks) continue;
    bool has_launcher =
        variable_of(process.at_start, kTorchrunWorkerVariable) != variable_of(root.at_start, kTorchrunWorkerVariable);
    for (auto* ancestor = process.parent; ancestor != nullptr; ancestor = ancestor->parent) {
      ancestor->is_launcher = true;
      // Unlike a shell or a container's runtime, a Python program such as `ray start` has work and traffic of its own.
      has_launcher |= ancestor->is_python;
    }
    numbered.push_back(
        {&process, {info.pid, command, group->rank, group->world_size, group->master_port, has_launcher}});
  }
  for (const auto& [process, rank] : numbered) {
    if (process->group || !process->is_launcher) found.push_back(rank);
  }
}

std::vector<FoundRank> RankFinder::find(const RankSearch& search) {
  const auto trees = processes_by_rank(search.commands);
  std::set<Pid> alive;
  for (const auto& [command, tree] : trees) {
    for (const auto& info : tree) {
      alive.insert(info.pid);
      note(info);
    }
  }
  for (const auto& group : search.told) {
    if (alive.contains(group.pid)) processes_.at(group.pid).group = group;
  }
  std::erase_if(processes_, [&](const auto& entry) { return !alive.contains(entry.first); });
  std::vector<FoundRank> found;
  for (const auto& [command, tree] : trees) find_below(command, tree, found);
  return found;
}

}  // namespace rankwatch
