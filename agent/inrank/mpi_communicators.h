/* Learns which MPI a process has, and which ranks its communicators have. */
#pragma once

#include "agent/inrank/mpi_record.h"

/* Whether the calls of that MPI are recorded, as those of the first initialized one of a known flavor are. `mpi` is its
 * PMPI_Initialized, or NULL. */
int is_recorded_mpi(const void* mpi);
/* The file of that MPI; NULL before. */
const char* mpi_library(void);

static inline long mpi_handle(long argument) { return rankwatch_mpi.flavor == kMpich ? (int)argument : argument; }
static inline long mpi_handle_at(long address) {
  return rankwatch_mpi.flavor == kMpich ? *(const int*)address : *(const long*)address;
}

/* NULL for one that was made by a function which the library does not stand in for. */
struct MpiCommunicator* find_communicator(long handle);
void note_communicator(long handle);
void forget_communicator(long handle);
