// `shape`. They return the exit status, and throw Error if there is no result.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

// `shape apply`, `show` and `clear`.
int shape_command(const RunArguments& arguments);
int sweep_command(const RunArguments& arguments);

}  // namespace rankwatch
