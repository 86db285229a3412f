// What a process knows of its own rank, where the variables that it was started with do not say.
//
// Both functions read the process's memory, and run no code in it. They need the right to trace it, and may wait
// forever on a stuck process.
#pragma once

#include <optional>

#include "common/base/environment.h"
#include "common/base/ids.h"

namespace rankwatch {

// The variables as getenv(3) would give them now. Nothing for a static program, or one that cannot be read.
std::optional<Environment> live_environment(Pid pid);

struct GroupRank {
  int rank = 0;
  int world_size = 0;
};

// The process's place in the default group of torch.distributed. Nothing until init_process_group has returned, and
// after destroy_process_group. A forked child, such as a loader's worker, has its parent's answer.
std::optional<GroupRank> torch_group_of(Pid pid);

}  // namespace rankwatch
