// `run` and `attach`: starts the coordinator, shows what it sends, and hands it our signals.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

// Returns the exit status. Throws Error if the job could not be planned.
int run_command(const RunArguments& arguments);

}  // namespace rankwatch
