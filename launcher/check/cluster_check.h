// The course of `check`: each node alone, then the nodes together.
#pragma once

#include "diagnostics/check/check_result.h"
#include "launcher/launch/job.h"

namespace rankwatch {

// Throws Error if the user interrupts it.
CheckResult check_nodes(const Job& job);

}  // namespace rankwatch
