// Many quick looks at a running job, for telling who waits and who is waited for. It only reads: no rank is stopped.
#pragma once

#include "agent/probes/capture.h"

namespace rankwatch {

// Takes kBurstLength. Each rank comes back with its `burst` alone.
std::vector<RankStacks> take_burst(const Capture& capture);

}  // namespace rankwatch
