// A process that may be a rank of a job which something else started.
#pragma once

#include <optional>

#include "common/base/fields.h"
#include "common/base/rank_set.h"

namespace rankwatch {

struct ForeignProcess {
  Pid pid = 0;
  Pid parent = 0;
  std::string command;
  std::optional<Rank> rank;  // none if its variables cannot be read
  int nesting = 0;           // of the launcher that numbered it: srun may start mpirun, and either may start torchrun
  int world_size = 0;
  int master_port = 0;
  std::string job;             // the same for the ranks of one job, as far as their variables tell
  bool in_container = false;   // with a network other than the agent's
  bool is_in_group = false;    // PyTorch's default one
  std::string parent_command;  // of such a process
  RANKWATCH_FIELDS(pid, parent, command, rank, nesting, world_size, master_port, job, in_container, is_in_group,
                   parent_command)
};

}  // namespace rankwatch
