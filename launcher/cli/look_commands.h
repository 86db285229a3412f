// `status`, `stacks`, `logs`, `profile`, `set`, `stop` and `report`. They read the run directory, after a live run has
// brought it up to date.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

// Throws Error if there is no result.
void look_command(const LookArguments& arguments);

}  // namespace rankwatch
