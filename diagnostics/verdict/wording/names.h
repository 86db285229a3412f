// How reports name ranks, hosts, calls and the faults of devices.
#pragma once

#include "diagnostics/model/collectives.h"
#include "diagnostics/model/device_faults.h"
#include "diagnostics/model/layout.h"

namespace rankwatch {

// "n1, n2", "n1, n2, n3, n4 and 5 more"
std::string name_hosts(const JobLayout& layout, const std::set<Node>& nodes);
// "rank 3 on n2". A summary names hosts only for its culprits, which is how `explain` finds these in a printed report.
std::string name_ranks_and_hosts(const JobLayout& layout, const RankSet& ranks);

// "14:03:22 UTC (15m into the run)", so that it can be found in the job's own logs.
std::string name_moment(const JobModel& model, Millis time);

// "all_reduce #46", with its group unless that is the default one.
std::string name_call(const AwaitedCall& call);

// "2 uncorrected ECC errors", "went down, symbol_error +12"
Strings name_faults(const GpuFaults& faults);
Strings name_faults(const PortFaults& faults);
// Everything about a GPU that an operator should know of, however old.
Strings problems_of(const Gpu& gpu);

}  // namespace rankwatch
