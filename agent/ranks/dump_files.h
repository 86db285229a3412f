// The file that PyTorch dumps a rank's flight recorder to when NCCL times out.
#pragma once

#include "agent/core/fail_soft.h"
#include "common/base/environment.h"
#include "common/base/spawn.h"
#include "common/records/stacks.h"

namespace rankwatch {

// Empty unless the file was written since `started`, by the wall clock. This may wait on a dead file system.
std::vector<Collective> dumped_collectives(const Environment& environment, const std::string& directory, Rank rank,
                                           std::time_t started);

// Reads them on a thread of its own, and reports them as Dumped if there are any.
void report_dump(FailSoft& fail_soft, const Program& program, Rank rank, std::time_t started,
                 const std::function<void(const Event&)>& on_event);

}  // namespace rankwatch
