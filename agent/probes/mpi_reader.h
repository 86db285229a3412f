// Reads the record that the preloaded library keeps of a process's MPI calls.
#pragma once

#include "agent/probes/native/memory.h"
#include "common/records/stacks.h"

namespace rankwatch {

// `record` is the address of the MpiRecord. With `is_snapshot` it adds the recent transfers and collectives.
void add_mpi_calls(RankStacks& rank, const Memory& memory, Address record, bool is_snapshot);

}  // namespace rankwatch
