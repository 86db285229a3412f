// The libraries of running ranks, for telling unequal nodes apart. It may wait forever on a stuck process.
#pragma once

#include "agent/probes/proc/job_processes.h"
#include "common/job_setup/installed_software.h"

namespace rankwatch {

// The CUDA, NCCL and MPI libraries that the ranks have loaded.
Inventory loaded_libraries(const LocalJob& job);

}  // namespace rankwatch
