// A process below a command that takes part in the job, with the number that the job has given it.
#pragma once

#include "common/base/fields.h"
#include "common/base/ids.h"

namespace rankwatch {

struct FoundRank {
  Pid pid = 0;
  Rank command = 0;  // that it is below, or is
  Rank rank = 0;
  int world_size = 0;
  int master_port = 0;        // it tells the groups of one command apart; 0 if it is not known
  bool has_launcher = false;  // a launcher below the command has started it, and may start it again
  RANKWATCH_FIELDS(pid, command, rank, world_size, master_port, has_launcher)

  bool operator==(const FoundRank&) const = default;
};

}  // namespace rankwatch
