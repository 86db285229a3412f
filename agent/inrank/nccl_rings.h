/* A process's NCCL calls, in a memory file that its agent holds too, and so can read from a stopped or dead rank. */
#pragma once

#define RANKWATCH_RINGS_NAME "rankwatch-nccl"

/* A rank's CPU runs ahead of its GPU by at most the launch queue's 1,024 kernels, of which collectives are the smaller
 * part. Only pages that are written to take memory. */
enum { kMostCommunicators = 256, kRingLength = 512, kMostPeers = 64 };

struct RingEntry {
  unsigned long sequence; /* from 1; 0 while the entry is being written */
  unsigned long count;
  int root;
  char call[16]; /* these have no null when they are full */
  char type[12];
};

struct RingPeer {
  unsigned long sends;
  unsigned long receives;
  int running_sends; /* channels on which the GPU has begun one and not ended it */
  int running_receives;
  long peer; /* plus 1; 0 is a free place */
};

enum { kRingFree, kRingClaimed, kRingOpen, kRingClosed };

struct Ring {
  int state;
  int rank;
  int size;
  int captured;
  int has_more_peers;
  unsigned long id;
  unsigned long launched;
  int has_kernel_events; /* NCCL says when the GPU begins and ends a call, so the next two are kept */
  int running;           /* channels on which the GPU has begun a collective and not ended it */
  unsigned long begun;   /* the latest collective that the GPU has begun */
  unsigned char gpu[16]; /* its UUID, or zeros */
  struct RingPeer peers[kMostPeers];
  struct RingEntry entries[kRingLength];
};

struct RingsHead {
  unsigned long calls; /* on all communicators, sends and receives too */
  unsigned long used;  /* no ring past this many has ever been */
  int lost_profiler;   /* the user's own profiler could not be loaded beside this one */
  int has_kernel_events;
  unsigned long kernel_events; /* starts and ends, once for each channel */
  unsigned long kernel_ns;     /* for which any kernel of NCCL's ran, by the GPU's clock */
};

struct NcclRings {
  struct RingsHead head;
  struct Ring rings[kMostCommunicators];
};
