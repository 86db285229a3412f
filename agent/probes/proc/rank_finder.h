// Finds the ranks below the commands of a node.
//
// A process is a rank if it is a member of PyTorch's default group. Else it is one if it has a number among its
// variables that it has not merely inherited, and no process below it is a rank. So neither a launcher nor a loader's
// worker is.
#pragma once

#include "agent/probes/proc/job_processes.h"
#include "common/records/found_rank.h"

namespace rankwatch {

struct GroupMembership {
  Rank rank = 0;
  int world_size = 0;
  int master_port = 0;
  Pid pid = 0;  // in a RankSearch
  RANKWATCH_FIELDS(rank, world_size, master_port, pid)
};

struct RankSearch {
  LocalJob commands;
  std::vector<GroupMembership> told;  // what processes have said of themselves
  RANKWATCH_FIELDS(commands, told)
};

class RankFinder {
 public:
  // This may wait forever on a stuck process.
  std::vector<FoundRank> find(const RankSearch& search);

 private:
  struct Process {
    std::uint64_t start_time = 0;
    std::string name;  // it changes with most calls of exec
    bool is_python = false;
    Environment at_start;
    Environment now;
    std::optional<GroupMembership> group;
    Millis first_seen{};
    Millis next_look{};
    bool is_launcher = false;  // a rank has been seen below it

    // These hold for one search.
    Process* parent = nullptr;
    const GroupMembership* group_above = nullptr;
  };

  void note(const ProcessInfo& info);
  static void look_at(Pid pid, Process& process);
  void find_below(Rank command, const std::vector<ProcessInfo>& tree, std::vector<FoundRank>& found);

  std::map<Pid, Process> processes_;
};

}  // namespace rankwatch
