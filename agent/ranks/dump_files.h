// The file that PyTorch dumps a rank's flight recorder to when NCCL times out.
#pragma once

#include "common/base/environment.h"
#include "common/records/stacks.h"

namespace rankwatch {

// Empty unless the file was written since `started`, by the wall clock. This may wait on a dead file system.
std::vector<Collective> dumped_collectives(const Environment& environment, const std::string& directory, Rank rank,
                                           std::time_t started);

}  // namespace rankwatch
