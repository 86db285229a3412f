// The verdict for a job in which ranks failed: which death is the cause, and which only follow from it.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// Nothing if no rank failed.
std::optional<Verdict> failure_verdict(const JobModel& model);

// So far only victims have spoken, so it is worth waiting a moment for the rank that they lost.
bool has_only_victims(const JobModel& model);

}  // namespace rankwatch
