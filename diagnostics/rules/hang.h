// The verdict for a stall.
#pragma once

#include "diagnostics/model/stall.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// Takes the stall for a hang, whether or not it is overdue.
Verdict hang_verdict(const JobModel& model, const Stall& stall);

// For a stall that is no hang, or not yet: "3 ranks have waited 2m in barrier for rank 0, which is computing in ...".
std::string describe_pause(const JobModel& model, const Stall& stall);

// The ranks that exited with 0 before any rank failed.
RankSet leavers_in(const JobModel& model);
Verdict early_exit_of(const JobModel& model, const RankSet& leavers, const std::string& consequence);

}  // namespace rankwatch
