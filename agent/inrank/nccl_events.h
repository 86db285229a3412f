/* The events of NCCL's profiler interface. Its headers are not installed with NCCL, so the layouts are stated here. */
#pragma once

#include <stddef.h>

enum { kGroup = 1, kColl = 2, kP2p = 4, kKernelChannel = 64, kCollApi = 512, kP2pApi = 1024 };
/* The state with which a kernel's event gets the GPU's time at its end. */
enum { kKernelChannelStop = 22 };

struct Coll {
  unsigned long sequence;
  const char* call;
  const void* buffers[2];
  size_t count;
  int root;
  const char* type;
};

struct P2p {
  const char* call;
  const void* buffer;
  const char* type;
  size_t count;
  int peer;
};

/* Version 2 has these members in the same places. */
struct EventV3 {
  unsigned char kind;
  const void* parent;
  int rank;
  const char* name;
  unsigned long id;
  union {
    struct Coll coll;
    struct P2p p2p;
  };
};

/* Version 5 widens the kind, and adds the events of the API and the two `group` members. Version 6 adds more kinds. */
struct Event {
  union {
    unsigned char narrow_kind;
    unsigned long kind;
  };
  const void* parent;
  int rank;
  union {
    struct Coll coll;
    struct P2p p2p;
    struct {
      const char* call;
      size_t count;
      const char* type;
      int root;
      const void* stream;
      unsigned char captured;
    } coll_api;
    struct {
      const char* call;
      size_t count;
      const char* type;
      const void* stream;
      unsigned char captured;
    } p2p_api;
    struct {
      unsigned char channel;
      unsigned long time;
    } kernel;
    struct {
      const void* words[10];
      const void* group;
    } after_coll;
    struct {
      const void* words[5];
      const void* group;
    } after_p2p;
  };
};

_Static_assert(offsetof(struct EventV3, coll.type) == 88 && offsetof(struct EventV3, p2p.peer) == 72, "version 3");
_Static_assert(offsetof(struct Event, coll.type) == 72 && offsetof(struct Event, p2p.peer) == 56, "version 4");
_Static_assert(offsetof(struct Event, coll_api.captured) == 64 && offsetof(struct Event, p2p_api.captured) == 56,
               "version 5");

/* What a plugin exports as ncclProfiler_vN. The arguments of `init` differ between versions. */
struct Profiler {
  const char* name;
  void (*init)(void);
  int (*start)(void* context, void** handle, void* event);
  int (*stop)(void* handle);
  int (*state)(void* handle, int state, void* arguments);
  int (*finalize)(void* context);
};

/* The arguments of `init`. Versions 2 and 3 have only the mask. */
struct Init {
  int version;
  int* mask;
  const char* name;
  unsigned long id;
  int nodes;
  int size;
  int rank;
  void* logger;
};
