// Nodes whose agents answer us, but which cannot reach each other.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// `snapshot` may be null.
std::optional<Verdict> broken_link(const JobModel& model, const Snapshot* snapshot);

}  // namespace rankwatch
