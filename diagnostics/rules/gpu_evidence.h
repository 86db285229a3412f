// What the GPUs, their drivers and the RDMA ports add to a verdict, and when they overturn it.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

Verdict with_gpu_evidence(const JobModel& model, Verdict verdict);

// The ranks that have used a GPU of that node.
RankSet users_of(const JobModel& model, Node node, const Gpu& gpu);

}  // namespace rankwatch
