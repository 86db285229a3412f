// What a node runs the job with, for telling unequal nodes apart. These may wait on a dead file system.
#pragma once

#include "common/base/spawn.h"
#include "common/records/records.h"

namespace rankwatch {

// The interpreter, its packages, the driver, limits and NCCL's variables.
Inventory installed_software(const Program& program);

// Where the program's Python, or else the first in its PATH, finds packages.
Strings package_folders(const Program& program);

}  // namespace rankwatch
