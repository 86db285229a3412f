// Compares the clocks, throttled time and power limits of the job's GPUs.
#pragma once

#include "diagnostics/rules/slow/rounds.h"

namespace rankwatch {

// The ranks whose GPUs have a reason to be slower than most of their model in every round.
std::map<Rank, details::GpuSlowdown> gpu_slowdowns(const Rounds& rounds);

}  // namespace rankwatch
