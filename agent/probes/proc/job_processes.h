// Which processes belong to which rank.
#pragma once

#include <map>
#include <vector>

#include "agent/probes/proc/proc.h"
#include "common/base/fields.h"
#include "common/base/rank_set.h"

namespace rankwatch {

// Every process of a job inherits these variables, unless it clears its environment.
constexpr auto kRunVariable = "RANKWATCH_RUN_ID";
constexpr auto kRankVariable = "RANKWATCH_RANK";
constexpr auto kNodeVariable = "RANKWATCH_NODE";

struct RankRoot {
  Rank rank = 0;
  Pid pid = 0;
  RANKWATCH_FIELDS(rank, pid)
};

// The running ranks of one node.
struct LocalJob {
  int agent = 0;  // adopts the ranks' orphans; 0 for a job that something else started
  std::vector<RankRoot> roots;
  int master_port = 0;
  std::vector<int> own_threads;  // of rankwatch's library within the ranks, whose I/O is not the job's
  // Under `watch`, the children of `agent` that are rankwatch's. All else below it belongs to the one root.
  std::vector<Pid> own_processes;
  RANKWATCH_FIELDS(agent, roots, master_port, own_threads, own_processes)
};

// The rank that a process belongs to, as far as its ancestors and session tell. It never waits.
std::optional<RankRoot> root_above(Pid pid, const LocalJob& job);

// All that a guest's command has started, with its orphans and itself. It never waits.
std::vector<ProcessInfo> wrapped_processes(const LocalJob& job);

// Each rank's first process, its descendants, then its orphans. It may wait forever on a stuck orphan.
std::map<Rank, std::vector<ProcessInfo>> processes_by_rank(const LocalJob& job);

}  // namespace rankwatch
