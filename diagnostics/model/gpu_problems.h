// What is wrong with a GPU or an RDMA port, in words.
#pragma once

#include "common/records/gpus.h"

namespace rankwatch {

// Everything that an operator should know of, however old.
Strings problems_of(const Gpu& gpu);

// Those that end or stall a job. A counter tells of one only by rising.
Strings faults_since(const Gpu& before, const Gpu& now);

// Such as "went down", or "symbol_error +12".
Strings faults_since(const RdmaPort& before, const RdmaPort& now);

// A kernel that only waits shows as 100 % busy too, but draws about a fifth of the limit.
bool is_under_load(const Gpu& gpu);

}  // namespace rankwatch
