// Samples a running job's stacks many times, to tell which ranks wait and which are waited for. No rank is stopped.
#pragma once

#include "agent/probes/capture.h"

namespace rankwatch {

// Takes kProfileLength. Each rank comes back with its `profile`, and the pid that was sampled.
std::vector<RankStacks> take_profile(const Capture& capture);

}  // namespace rankwatch
