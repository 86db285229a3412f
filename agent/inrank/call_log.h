/* When a process made its latest calls of communication libraries, and of what kind each was. The agent finds the
 * job's steps in their rhythm. */
#pragma once

#define RANKWATCH_CALL_LOG_NAME "rankwatch-calls"
#define RANKWATCH_ACTIVITY_SYMBOL "rankwatch_activity"

/* A call of PyTorch's is one of NCCL's or MPI's too, so each library has its own log. The first is preferred. */
enum CallSource { kNcclCalls, kTorchCalls, kMpiCalls, kCallSources };

/* It must hold three steps. A large model with tensor parallelism makes about 10,000 calls in each. */
enum { kLoggedCalls = 32768 };

struct LoggedCall {
  unsigned milliseconds; /* of CLOCK_MONOTONIC; they wrap round */
  unsigned kind;         /* the same for calls with the same operation and peer */
  unsigned elements;
};

struct CallLog {
  unsigned long count;
  struct LoggedCall calls[kLoggedCalls];
};

/* What a profile cannot see in a stack. It reads this from the process's memory. */
struct LibraryActivity {
  int is_in_mpi; /* the main thread is */
  int has_kernel_events;
  int running_kernels; /* of NCCL's */
  int has_transfers;   /* it has sent or received through NCCL or MPI */
};

#ifndef __cplusplus
extern struct LibraryActivity rankwatch_activity;

void log_call(enum CallSource source, unsigned long kind, unsigned long elements);
#endif
