// Where a coordinator of `watch` keeps its run.
#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/guest/platform.h"
#include "launcher/launch/job.h"

namespace rankwatch {

// The absolute path of --out, or else of the folder in which runs are made.
std::string folder_of_runs(const RunArguments& arguments);

// Makes the run directory. The head's is --out, and any other coordinator's is copy-K in that. If it holds a run
// already or cannot be made, another place is taken, with a warning. Throws Error if there is none.
Job make_guest_run(const RunArguments& arguments, const CopyPlace& place, bool is_head);

}  // namespace rankwatch
