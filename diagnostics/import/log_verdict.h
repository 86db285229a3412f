// The verdict from logs: which of the lines that may matter is the cause. docs/explain.md gives the order in words.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// The evidence has logs.
Verdict log_verdict(const JobModel& evidence);

}  // namespace rankwatch
