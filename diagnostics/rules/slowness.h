// A job that moves, but slower than it should. Nothing here ever stops a job.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// A rank that the others keep waiting for, or a node whose link they do.
std::optional<Verdict> straggler_verdict(const JobModel& model);

// "the job has slowed to 40% of its first pace since 12m into the run", or empty.
std::string describe_decay(const JobModel& model);

}  // namespace rankwatch
