// Many quick looks at a running job, for telling who waits and who is waited for. It only reads: no rank is stopped.
#pragma once

#include "agent/probes/capture.h"

namespace rankwatch {

// Takes kProfileLength. Each rank comes back with its `profile` alone.
std::vector<RankStacks> take_profile(const Capture& capture);

}  // namespace rankwatch
