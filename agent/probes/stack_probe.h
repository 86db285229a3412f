// Turns a capture into stacks. It runs in a disposable process: any read here may hang or crash.
#pragma once

#include <functional>

#include "agent/probes/capture.h"

namespace rankwatch {

// Answers one rank at a time, so that a stuck rank costs only the ranks after it. Ranks in the kernel's D state come
// last.
void probe_stacks(Capture capture, const std::function<void(const RankStacks&)>& on_rank);

// What is known of a rank without the probe.
RankStacks states_only(const RankCapture& rank, const std::string& why);

}  // namespace rankwatch
