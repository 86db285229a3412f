// What is different for a job that we did not start: ranks may be missing or unreadable, and we saw only a short while.
#pragma once

#include "diagnostics/model/stall.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// `verdict` is the one that a job of our own would get.
Verdict as_attached(const JobModel& model, Verdict verdict);

}  // namespace rankwatch
