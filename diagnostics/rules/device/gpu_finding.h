// What the rules about GPUs share.
#pragma once

#include "diagnostics/rules/finding.h"

namespace rankwatch {

// The node's GPUs, as the latest reading or the situation's snapshot lists them.
std::vector<Gpu> gpus_of(const Situation& situation, Node node);

// A fault of one of them, or of one that is not listed. It is context, and becomes the verdict only if it explains
// that.
Finding gpu_finding(const Situation& situation, const details::GpuPlace& gpu, Millis time);

}  // namespace rankwatch
