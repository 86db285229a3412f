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
  unsigned char gpu[16]; /* its UUID, or zeros */
  struct RingPeer peers[kMostPeers];
  struct RingEntry entries[kRingLength];
};

struct RingsHead {
  unsigned long calls; /* on all communicators, sends and receives too */
  unsigned long used;  /* no ring past this many has ever been */
};

struct NcclRings {
  struct RingsHead head;
  struct Ring rings[kMostCommunicators];
};
