// `selftest`: runs small jobs with known faults under `rankwatch run`, and compares the verdicts.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

// Returns the exit status: 1 if a verdict was wrong. Throws Error if the jobs cannot run at all.
int selftest_command(const RunArguments& arguments);

}  // namespace rankwatch
