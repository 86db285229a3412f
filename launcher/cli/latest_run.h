// Which runs a user has started, and which one a command means when it is given none.
#pragma once

#include "common/base/text.h"

namespace rankwatch {

constexpr auto kRunsFolder = "rankwatch-runs";

// In the user's state directory, if there is one that can be written.
void remember_latest_run(const std::string& directory);

// The absolute directories of the last runs that the user has started, the newest first. Some may be gone.
Strings remembered_runs();

// The newest of the run last started from this directory and those under its rankwatch-runs/; without any, the user's
// last run from anywhere. Throws Error if there is none.
std::string latest_run();

}  // namespace rankwatch
