// The process that runs a job, attempt after attempt. It outlives the terminal.
#pragma once

#include "common/base/unique_fd.h"
#include "launcher/launch/job.h"

namespace rankwatch {

// `feed` leads to the `run` command; see feed.h. `input` is for rank 0, and may be closed. The run directory exists.
[[noreturn]] void coordinate(Job job, UniqueFd feed, UniqueFd input);

}  // namespace rankwatch
