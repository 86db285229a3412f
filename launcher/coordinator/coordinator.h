// The process that runs a job from its start to its end. It outlives the terminal, and decides when the job stops.
#pragma once

#include "common/base/unique_fd.h"
#include "launcher/coordinator/job.h"

namespace rankwatch {

// `feed` leads to the `run` command; see feed.h. The run directory exists already.
[[noreturn]] void coordinate(const Job& job, UniqueFd feed);

}  // namespace rankwatch
