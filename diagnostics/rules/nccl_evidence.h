// What NCCL itself has to say: its monitor's answer, its log, and the table of nccl-tests.
#pragma once

#include <string>

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

Verdict with_nccl_evidence(const JobModel& model, Verdict verdict);

// A warning if NCCL has fallen back on sockets beside working RDMA ports, unasked. Else empty.
std::string socket_fallback(const JobModel& model);

}  // namespace rankwatch
