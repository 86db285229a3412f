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

// Whether a verdict of this class means that its nodes should be left out of the next attempt.
bool is_fault_of_nodes(Cause cause);
// Whether the same job, started again, may well not fail in this way.
bool may_pass_on_retry(Cause cause);

// The attempt that the model shows, for the list of earlier ones.
PastAttempt past_attempt(const JobModel& model, const Verdict& verdict);

RestartPlan plan_restart(const JobModel& model, const Verdict& verdict, bool has_spares);

// From the last movement of each failed attempt to the launch of the next. Work since a checkpoint is not known.
Millis time_lost(const JobModel& model);

}  // namespace rankwatch
