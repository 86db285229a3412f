// Whether a job that has ended is tried again, and what that has cost.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

struct RestartPlan {
  std::optional<PastAttempt> attempt;  // set if the job is to start again
  std::set<Node> at_fault;             // to give way to spares
  std::string refusal;                 // why it is not, though restarts are left
};

RestartPlan plan_restart(const JobModel& model, const Verdict& verdict, bool has_spares);

// From the last movement of each failed attempt to the launch of the next. Work since a checkpoint is not known.
Millis time_lost(const JobModel& model);

}  // namespace rankwatch
