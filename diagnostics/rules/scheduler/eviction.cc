// Slurm has ended the job.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::eviction(const Situation& situation) {
  using Reason = details::Eviction::Reason;
  const auto& evicted = situation.model.run.evicted;
  if (!evicted) return {};
  const auto& notice = evicted->event.notice;
  details::Eviction eviction;
  if (contains(notice, "PREEMPT")) eviction.reason = Reason::preemption;
  if (contains(notice, "TIME LIMIT")) eviction.reason = Reason::time_limit;
  // A job that stood still might never have ended, however much time it had.
  const bool is_certain = contains(notice, "DUE TO") && (!situation.stall || situation.stall->waiters.empty());
  return {{.cause = Cause::preempted,
           .confidence = is_certain ? Confidence::certain : Confidence::likely,
           .weight = kWeightOfSystem,
           .time = evicted->time,
           .line = {notice},
           .cites = {cite(*evicted)},
           .details = eviction}};
}

}  // namespace rankwatch
