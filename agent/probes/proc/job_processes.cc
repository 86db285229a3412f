#include "agent/probes/proc/job_processes.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"

namespace rankwatch {
namespace {

std::vector<ProcessInfo> descendants_but(Pid pid, std::set<Pid> left_out) {
  std::vector<ProcessInfo> kept;
  for (const auto& process : descendants_of(pid)) {
    if (left_out.contains(process.parent)) left_out.insert(process.pid);
    if (!left_out.contains(process.pid)) kept.push_back(process);
  }
  return kept;
}

}  // namespace

std::vector<ProcessInfo> wrapped_processes(const LocalJob& job) {
  return descendants_but(job.agent, {job.own_processes.begin(), job.own_processes.end()});
}

std::optional<RankRoot> root_above(Pid pid, const LocalJob& job) {
  for (auto process = read_process(pid); process && process->pid != job.agent;
       process = read_process(process->parent)) {
    for (const auto& root : job.roots) {
      if (root.pid == process->pid || root.pid == process->session) return root;
    }
  }
  return std::nullopt;
}

std::map<Rank, std::vector<ProcessInfo>> processes_by_rank(const LocalJob& job) {
  std::map<Rank, std::vector<ProcessInfo>> ranks;
  std::map<Pid, Rank> owners;
  for (const auto& root : job.roots) {
    const auto process = read_process(root.pid);
    if (!process || process->is_dead()) continue;
    ranks[root.rank].push_back(*process);
    owners[root.pid] = root.rank;
    if (job.agent != 0) continue;
    // One rank may have started the others, as in Lightning.
    std::set<Pid> others;
    for (const auto& other : job.roots) {
      if (other.pid != root.pid) others.insert(other.pid);
    }
    for (const auto& child : descendants_but(root.pid, others)) ranks[root.rank].push_back(child);
  }
  if (job.agent == 0) return ranks;
  const bool is_wrapped = !job.own_processes.empty() && job.roots.size() == 1;
  for (const auto& process : is_wrapped ? wrapped_processes(job) : descendants_of(job.agent)) {
    if (owners.contains(process.pid)) continue;
    std::optional<Rank> rank;
    if (is_wrapped) {
      rank = job.roots.front().rank;
    } else if (owners.contains(process.parent)) {
      rank = owners[process.parent];
    } else if (owners.contains(process.session)) {
      rank = owners[process.session];
    } else if (!variable_in(process.pid, kRunVariable).empty()) {
      rank = parse_number<int>(variable_in(process.pid, kRankVariable));
    }
    if (!rank || !ranks.contains(*rank)) continue;
    owners[process.pid] = *rank;
    ranks[*rank].push_back(process);
  }
  // A profiler's processes are always a little busy, and wait for the rank in ways of their own.
  for (auto& [rank, processes] : ranks) {
    const auto is_profiler = [](const ProcessInfo& process) { return process.is_profiler(); };
    if (!std::all_of(processes.begin(), processes.end(), is_profiler)) std::erase_if(processes, is_profiler);
  }
  return ranks;
}

}  // namespace rankwatch
