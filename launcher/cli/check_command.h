// `check`, and `run --check`. They throw Error if there is no result.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

// Returns the exit status.
int check_command(const RunArguments& arguments);

// Prints the result on standard error, and throws Error if it has a problem.
void check_before_run(const RunArguments& arguments);

}  // namespace rankwatch
