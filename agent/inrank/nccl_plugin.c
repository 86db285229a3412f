/* A profiler plugin for NCCL (interface versions 3 to 5), which writes each call to the process's rings.
 *
 * NCCL finds it under this library's name, among those that are already loaded. Its headers are not installed with it,
 * so the layouts are stated here. A call takes no lock, makes no system call and allocates nothing. */
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/nccl_rings.h"

enum { kGroup = 1, kColl = 2, kP2p = 4, kCollApi = 512, kP2pApi = 1024 };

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

/* Version 5 widens the kind, and adds the events of the API. */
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
  };
};

_Static_assert(offsetof(struct EventV3, coll.type) == 88 && offsetof(struct EventV3, p2p.peer) == 72, "version 3");
_Static_assert(offsetof(struct Event, coll.type) == 72 && offsetof(struct Event, p2p.peer) == 56, "version 4");
_Static_assert(offsetof(struct Event, coll_api.captured) == 64 && offsetof(struct Event, p2p_api.captured) == 56,
               "version 5");

static struct NcclRings* rings;
static pid_t owner; /* a forked child makes rings of its own */
static char making_rings;
static char nothing; /* the context of a communicator without a ring, and every event's handle */

static struct NcclRings* make_rings(void) {
  const int file = (int)syscall(SYS_memfd_create, RANKWATCH_RINGS_NAME, 1 /* close on exec */);
  if (file < 0) return NULL;
  /* Growing a file past the limit on its size would kill the rank. */
  unsigned long limit[2] = {0, 0};
  syscall(SYS_getrlimit, 1 /* RLIMIT_FSIZE */, limit);
  void* memory = limit[0] >= sizeof *rings && ftruncate(file, sizeof *rings) == 0
                     ? mmap(NULL, sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) {
    close(file);
    return NULL;
  }
  const int connection = has_agent() ? notify_agent((struct Notice){.kind = kNoticeRings, .code = file}) : -1;
  if (connection >= 0) close(connection);
  return memory;
}

/* NCCL has made the communicator's GPU the current one. Unlike a pid, its UUID means the same inside a container. */
static void note_gpu(struct Ring* ring) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == NULL) return;
  int (*current)(int*);
  int (*uuid_of)(unsigned char*, int);
  *(void**)&current = dlsym(driver, "cuCtxGetDevice");
  *(void**)&uuid_of = dlsym(driver, "cuDeviceGetUuid");
  int device = 0;
  if (current != NULL && uuid_of != NULL && current(&device) == 0) uuid_of(ring->gpu, device);
  dlclose(driver);
}

/* A closed ring tells how far its rank got, so it is used again only when none is free. */
static struct Ring* claim_ring(void) {
  for (int wanted = kRingFree; wanted <= kRingClosed; wanted += kRingClosed) {
    for (unsigned long index = 0; index < kMostCommunicators; ++index) {
      int state = wanted;
      struct Ring* ring = &rings->rings[index];
      if (!__atomic_compare_exchange_n(&ring->state, &state, kRingClaimed, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        continue;
      if (index >= rings->head.used) rings->head.used = index + 1;
      return ring;
    }
  }
  return NULL;
}

static void* open_ring(unsigned long id, int size, int rank) {
  const int saved = errno;
  while (__atomic_test_and_set(&making_rings, __ATOMIC_ACQUIRE)) syscall(SYS_sched_yield);
  if (owner != getpid()) rings = make_rings();
  owner = getpid();
  struct Ring* ring = rings != NULL && size != 1 ? claim_ring() : NULL;
  __atomic_clear(&making_rings, __ATOMIC_RELEASE);
  if (ring != NULL) {
    for (int index = 0; index < kMostPeers; ++index) ring->peers[index] = (struct RingPeer){0};
    ring->id = id;
    ring->size = size;
    ring->rank = rank;
    ring->launched = ring->captured = ring->has_more_peers = 0;
    note_gpu(ring);
    __atomic_store_n(&ring->state, kRingOpen, __ATOMIC_RELEASE);
  }
  errno = saved;
  return ring != NULL ? (void*)ring : &nothing;
}

/* NCCL may hand over the context of another process, which relays for this one. */
static struct Ring* ring_of(void* context) {
  const unsigned long offset = (unsigned long)context - (unsigned long)rings - offsetof(struct NcclRings, rings);
  return rings != NULL && offset < sizeof rings->rings ? context : NULL;
}

static void copy_name(char* to, size_t room, const char* name) {
  size_t index = 0;
  for (; name != NULL && index < room && name[index] != '\0'; ++index) to[index] = name[index];
  if (index < room) to[index] = '\0';
}

static void add_collective(struct Ring* ring, const char* call, size_t count, const char* type, int root) {
  const unsigned long sequence = __atomic_add_fetch(&ring->launched, 1, __ATOMIC_RELAXED);
  struct RingEntry* entry = &ring->entries[sequence % kRingLength];
  __atomic_store_n(&entry->sequence, 0, __ATOMIC_RELAXED);
  __atomic_thread_fence(__ATOMIC_RELEASE);
  entry->count = count;
  entry->root = root;
  copy_name(entry->call, sizeof entry->call, call);
  copy_name(entry->type, sizeof entry->type, type);
  __atomic_store_n(&entry->sequence, sequence, __ATOMIC_RELEASE);
  __atomic_add_fetch(&rings->head.calls, 1, __ATOMIC_RELAXED);
}

static void add_transfer(struct Ring* ring, const struct P2p* event) {
  __atomic_add_fetch(&rings->head.calls, 1, __ATOMIC_RELAXED);
  if (event->call == NULL || event->peer < 0 || (event->call[0] != 'S' && event->call[0] != 'R')) return;
  for (int step = 0; step < 8; ++step) {
    struct RingPeer* place = &ring->peers[(event->peer % kMostPeers + step) % kMostPeers];
    if (place->peer != 0 && place->peer != event->peer + 1L) continue;
    place->peer = event->peer + 1L;
    ++*(event->call[0] == 'S' ? &place->sends : &place->receives);
    return;
  }
  ring->has_more_peers = 1;
}

static int init_v3(void** context, int* mask) {
  *mask = kGroup | kColl | kP2p;
  *context = open_ring(0, 0, 0);
  return 0;
}

static int init_v4(void** context, int* mask, const char* name, unsigned long id, int nodes, int size, int rank) {
  (void)name, (void)nodes;
  *mask = kGroup | kColl | kP2p;
  *context = open_ring(id, size, rank);
  return 0;
}

static int init_v5(void** context, unsigned long id, int* mask, const char* name, int nodes, int size, int rank) {
  init_v4(context, mask, name, id, nodes, size, rank);
  *mask |= kCollApi | kP2pApi;
  return 0;
}

static int start_v3(void* context, void** handle, const struct EventV3* event) {
  *handle = &nothing; /* a group without a handle has no collectives reported */
  struct Ring* ring = ring_of(context);
  if (ring == NULL || (event->kind != kColl && event->kind != kP2p)) return 0;
  ring->id = event->id;
  ring->rank = event->rank;
  if (event->kind == kP2p) add_transfer(ring, &event->p2p);
  if (event->kind == kColl)
    add_collective(ring, event->coll.call, event->coll.count, event->coll.type, event->coll.root);
  return 0;
}

static int start_v4(void* context, void** handle, const struct Event* event) {
  *handle = &nothing;
  struct Ring* ring = ring_of(context);
  if (ring != NULL && event->narrow_kind == kP2p) add_transfer(ring, &event->p2p);
  if (ring != NULL && event->narrow_kind == kColl)
    add_collective(ring, event->coll.call, event->coll.count, event->coll.type, event->coll.root);
  return 0;
}

/* The API's events keep the caller's count and type, and from NCCL 2.29 on they alone tell of a broadcast. */
static int start_v5(void* context, void** handle, const struct Event* event) {
  *handle = &nothing;
  struct Ring* ring = ring_of(context);
  if (ring == NULL) return 0;
  if (event->kind == kP2p) add_transfer(ring, &event->p2p);
  if (event->kind == kP2pApi) ring->captured |= event->p2p_api.captured;
  if (event->kind == kCollApi) {
    ring->captured |= event->coll_api.captured;
    add_collective(ring, event->coll_api.call, event->coll_api.count, event->coll_api.type, event->coll_api.root);
  }
  return 0;
}

static int ignore(void* handle) {
  (void)handle;
  return 0;
}

static int finalize(void* context) {
  struct Ring* ring = ring_of(context);
  if (ring != NULL) __atomic_store_n(&ring->state, kRingClosed, __ATOMIC_RELEASE);
  return 0;
}

/* Its name, then init, start, stop, state and finalize. */
EXPORTED const void* const ncclProfiler_v3[] = {"rankwatch", init_v3, start_v3, ignore, ignore, finalize};
EXPORTED const void* const ncclProfiler_v4[] = {"rankwatch", init_v4, start_v4, ignore, ignore, finalize};
EXPORTED const void* const ncclProfiler_v5[] = {"rankwatch", init_v5, start_v5, ignore, ignore, finalize};
