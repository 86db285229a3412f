// Inputs for the fuzz targets to start from.
#pragma once

#include "common/base/text.h"

namespace rankwatch {

constexpr char kNextFile = '\x1c';  // in a run: between the manifest, the records and each blob, whose name comes first

Strings host_file_seeds();
Strings job_file_seeds();
Strings known_hosts_seeds();
Strings ssh_config_seeds();
Strings option_seeds();
Strings wire_seeds();
Strings pmi_seeds();
Strings log_seeds();
Strings recorder_seeds();
Strings gpu_seeds();
Strings run_seeds();
// A process's memory with _PyRuntime at 0, and the minor version in its last byte.
Strings python_seeds();
Strings mpi_seeds();

}  // namespace rankwatch
