/* What the library in a rank says to its agent: a Notice on a new connection to the socket that a variable names. */
#pragma once

#include <signal.h>  // NOLINT(modernize-deprecated-headers): C reads this too

#define RANKWATCH_SOCKET_VARIABLE "RANKWATCH_AGENT"

/* The thread of this name answers this signal with a recorder notice, followed by the dumps. Each ends in a null. */
#define RANKWATCH_RECORDER_THREAD "rankwatch-fr"
#define RANKWATCH_RECORDER_SIGNAL (SIGRTMAX - 3)

/* After a dying notice, the process waits until the agent closes the connection, or for this long. */
enum { kNoticeHoldSeconds = 12 };

/* A ring notice has the descriptor of the NcclRings as its code. */
enum { kNoticeDying = 1, kNoticeRecorder = 2, kNoticeRings = 3, kNoticeUsedMpi = 4 };

struct Notice {
  int kind;
  int tid;
  int signal; /* 0: it exits with an error */
  int code;   /* si_code */
  int sender; /* si_pid */
  unsigned long address;
};
