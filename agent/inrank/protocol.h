/* What the library in a rank says to its agent: a Notice on a new connection to the socket that a variable names. */
#pragma once

#include <signal.h>  // NOLINT(modernize-deprecated-headers): C reads this too

#define RANKWATCH_SOCKET_VARIABLE "RANKWATCH_AGENT"

/* The user's own NCCL profiler, to which ours passes the events on. */
#define RANKWATCH_NEXT_PROFILER_VARIABLE "RANKWATCH_NEXT_PROFILER"
/* Under `watch`, the pid of the agent's parent. The agent is no ancestor of the ranks, so each must let it read them.
 */
#define RANKWATCH_READER_VARIABLE "RANKWATCH_READER"
/* The user may set it to 0 or 1. */
#define RANKWATCH_KERNEL_EVENTS_VARIABLE "RANKWATCH_NCCL_KERNEL_EVENTS"

/* The thread of this name answers this signal with a recorder notice, followed by the dumps. The signal's value is a
 * DumpKind, and the thread sends all kinds up to that one, in their order. */
#define RANKWATCH_RECORDER_THREAD "rankwatch-fr"
#define RANKWATCH_RECORDER_SIGNAL (SIGRTMAX - 3)

/* After a dying notice, the process waits until the agent closes the connection, or for this long. */
enum { kNoticeHoldSeconds = 12 };

/* The code of a notice of rings or of a call log is the descriptor of that file, and that of an exit notice is the exit
 * status. An error notice has the address of a Python exception, and its process waits as a dying one does. */
enum {
  kNoticeDying = 1,
  kNoticeRecorder = 2,
  kNoticeRings = 3,
  kNoticeUsedMpi = 4,
  kNoticeGroup = 5,
  kNoticeExit = 6,
  kNoticeTraceback = 7,
  kNoticeCallLog = 8,
  kNoticeError = 9
};

/* A traceback notice is followed by what the process has printed in one call, and its code counts these pieces. */
enum { kLargestTracebackPiece = 64 << 10 };

struct Notice {
  int kind;
  int tid;
  int signal; /* 0: it exits with an error */
  int code;   /* si_code */
  int sender; /* si_pid */
  unsigned long address;
  int rank; /* of a group notice, whose code is the master port */
  int world_size;
};

enum DumpKind {
  kDumpStatus, /* each group's counts of calls; it makes no call of CUDA */
  kDumpCalls,  /* the latest calls too, whose CUDA events are queried */
  kDumpSites,  /* the Python stack of each call too, which takes the GIL */
};

/* It goes before each dump. */
struct DumpHead {
  int kind;
  int recorder; /* PyTorch has one for each backend */
  int is_of_gpus;
  unsigned long size;
};
