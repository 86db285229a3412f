/* A process's latest calls of MPI. The stack probe reads this from the process's memory. */
#pragma once

#include "agent/inrank/mpi_functions.h"

#define RANKWATCH_MPI_SYMBOL "rankwatch_mpi"

enum { kMpiTransfers = 256, kMpiCollectives = 16, kMpiCommunicators = 64, kMpiThreads = 4 };

/* Open MPI's handles are pointers. Those of MPICH, and of Intel's, Cray's and MVAPICH with it, are ints. */
enum MpiFlavor { kMpiNotSeen, kOpenMpi, kMpich, kOtherMpi };

struct MpiCall {
  int function;
  int is_send;
  int peer; /* in the communicator; or the root */
  int tag;
  long count;
  long communicator;
  long request; /* the one that it has started; in a wait, the address of those that it waits for */
};

struct MpiCommunicator {
  long handle; /* 0 in a free place */
  unsigned long members_hash;
  int ordinal; /* among the communicators that had the same members */
  int size;
  int* members; /* their ranks in MPI_COMM_WORLD; NULL in that one */
  unsigned long count;
  struct MpiCall collectives[kMpiCollectives];
};

struct MpiThread {
  unsigned long owner;
  unsigned long frame; /* of the call that it is in, or 0 */
  int is_main;
  unsigned long sequence;  /* of the latest call, if that is a collective */
  struct MpiCall calls[2]; /* the latest; the second is the receive of an exchange */
};

struct MpiRecord {
  int flavor;
  struct MpiThread threads[kMpiThreads];
  unsigned long transfer_count;
  struct MpiCall transfers[kMpiTransfers];
  struct MpiCommunicator communicators[kMpiCommunicators]; /* MPI_COMM_WORLD is the first */
};

#ifndef __cplusplus
extern struct MpiRecord rankwatch_mpi;
#endif
