// Where a job that rankwatch starts in a Slurm allocation differs from what the user of srun would expect.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

// A sentence for each difference.
Strings differences_from_srun(const Job& job, const RunArguments& arguments, const Environment& environment);

}  // namespace rankwatch
