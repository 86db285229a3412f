// What the user has told NCCL, in variables or its files. These may wait on a dead file system.
#pragma once

#include <string>

#include "common/base/environment.h"

namespace rankwatch {

// Empty if it is not set.
std::string nccl_setting(const Environment& environment, const std::string& name);

// NCCL loads one profiler only.
bool has_nccl_profiler(const Environment& environment);

}  // namespace rankwatch
