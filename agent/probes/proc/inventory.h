// What a node runs the job with, for telling unequal nodes apart. These may wait on a dead file system.
#pragma once

#include "agent/probes/proc/job_processes.h"
#include "common/base/spawn.h"
#include "common/records/records.h"

namespace rankwatch {

// The interpreter, its packages, the driver, limits and NCCL's variables.
Inventory installed_software(const Program& program);

// The CUDA, NCCL and MPI libraries that the ranks have loaded.
Inventory loaded_libraries(const LocalJob& job);

// Where the program's Python, or else the first in its PATH, finds packages.
Strings package_folders(const Program& program);

}  // namespace rankwatch
