/* Finds the function of MPI that a caller would have reached without this library.
 *
 * That depends on the caller where libraries are loaded with RTLD_LOCAL. One extension of Python may have a real MPI,
 * while another has a solver's stubs of the same names. */
#pragma once

struct MpiTarget {
  unsigned long start; /* of the callers' code */
  unsigned long end;
  void* function; /* NULL if there is none */
  void* mpi;      /* the callers' PMPI_Initialized, which tells one MPI from another */
  int lacks_large_counts;
};

/* Of one function. It is only ever added to. */
enum { kMostMpiTargets = 4 };
struct MpiTargets {
  int claimed;
  struct MpiTarget known[kMostMpiTargets];
};

/* `plain_name` is the function's variant without large counts. mpi4py uses the other one if it finds it, and it now
 * finds ours, also with an MPI that has none. */
struct MpiTarget find_mpi_target(struct MpiTargets* targets, const char* name, const char* plain_name,
                                 const void* caller);
