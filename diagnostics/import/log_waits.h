// What logs and dumps say of a job that waited: time-outs, stalls, stacks and flight recorders.
#pragma once

#include <optional>

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// From the ranks' own time-outs. `fallback` is the verdict that names no one.
Verdict explain_timeouts(const JobModel& model, Verdict fallback);

// From what was asked of a job that stood still.
std::optional<Verdict> explain_stillness(const JobModel& model);

}  // namespace rankwatch
