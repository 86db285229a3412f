// Verdicts for ranks that are all in communication calls which cannot complete one another.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// From the flight recorders, else from NCCL's calls. `snapshot` may be null.
std::optional<Verdict> recorded_mismatch(const JobModel& model, const Snapshot* snapshot);

// From the names of the collectives that the ranks wait in.
std::optional<Verdict> visible_mismatch(const JobModel& model, const Snapshot* snapshot, const RankSet& waiters);

// The ranks outside the largest group; all of them if the largest groups tie.
RankSet minority_of(const std::map<std::string, RankSet>& groups);

}  // namespace rankwatch
