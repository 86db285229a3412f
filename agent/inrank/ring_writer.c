#include "agent/inrank/ring_writer.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/call_log.h"
#include "agent/inrank/shared_file.h"

static struct NcclRings* rings;
static pid_t owner; /* a forked child makes rings of its own */
static char making_rings;
static unsigned long counted_until; /* the GPU's time up to which `kernel_ns` is complete */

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

struct Ring* open_ring(const struct Init* init, int has_kernel_events) {
  const int saved = errno;
  while (__atomic_test_and_set(&making_rings, __ATOMIC_ACQUIRE)) syscall(SYS_sched_yield);
  if (owner != getpid()) rings = make_shared_file(RANKWATCH_RINGS_NAME, sizeof *rings, kNoticeRings);
  owner = getpid();
  struct Ring* ring = rings != NULL && init->size != 1 ? claim_ring() : NULL;
  __atomic_clear(&making_rings, __ATOMIC_RELEASE);
  if (ring != NULL) {
    for (int index = 0; index < kMostPeers; ++index) ring->peers[index] = (struct RingPeer){0};
    ring->id = init->id;
    ring->size = init->size;
    ring->rank = init->rank;
    ring->launched = ring->begun = 0;
    ring->captured = ring->has_more_peers = ring->running = 0;
    rings->head.has_kernel_events = ring->has_kernel_events = has_kernel_events;
    rankwatch_activity.has_kernel_events = has_kernel_events;
    note_gpu(ring);
    __atomic_store_n(&ring->state, kRingOpen, __ATOMIC_RELEASE);
  }
  errno = saved;
  return ring;
}

/* An aborted communicator's kernels get no events of their end. */
void close_ring(struct Ring* ring) {
  int running = ring->running;
  for (int index = 0; index < kMostPeers; ++index)
    running += ring->peers[index].running_sends + ring->peers[index].running_receives;
  __atomic_sub_fetch(&rankwatch_activity.running_kernels, running, __ATOMIC_RELAXED);
  __atomic_store_n(&ring->state, kRingClosed, __ATOMIC_RELEASE);
}

struct RingsHead* rings_head(void) {
  return rings != NULL ? &rings->head : NULL;
}

struct Ring* ring_of(void* context) {
  const unsigned long offset = (unsigned long)context - (unsigned long)rings - offsetof(struct NcclRings, rings);
  return rings != NULL && offset < sizeof rings->rings ? context : NULL;
}

static void copy_name(char* to, size_t room, const char* name) {
  size_t index = 0;
  for (; name != NULL && index < room && name[index] != '\0'; ++index) to[index] = name[index];
  if (index < room) to[index] = '\0';
}

unsigned long add_collective(struct Ring* ring, const char* call, size_t count, const char* type, int root) {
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
  return sequence;
}

/* The replay of a CUDA graph reports its transfers from another thread than the rank's own calls. */
int* add_transfer(struct Ring* ring, const struct P2p* event) {
  rankwatch_activity.has_transfers = 1;
  __atomic_add_fetch(&rings->head.calls, 1, __ATOMIC_RELAXED);
  if (event->call == NULL || event->peer < 0 || (event->call[0] != 'S' && event->call[0] != 'R')) return NULL;
  for (int step = 0; step < 8; ++step) {
    struct RingPeer* place = &ring->peers[(event->peer % kMostPeers + step) % kMostPeers];
    long holder = 0;
    if (!__atomic_compare_exchange_n(&place->peer, &holder, event->peer + 1L, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED) &&
        holder != event->peer + 1L)
      continue;
    __atomic_add_fetch(event->call[0] == 'S' ? &place->sends : &place->receives, 1, __ATOMIC_RELAXED);
    return event->call[0] == 'S' ? &place->running_sends : &place->running_receives;
  }
  ring->has_more_peers = 1;
  return &ring->running;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes to it */
void begin_kernel(int* running, unsigned long time) {
  __atomic_add_fetch(running, 1, __ATOMIC_RELAXED);
  __atomic_add_fetch(&rings->head.kernel_events, 1, __ATOMIC_RELAXED);
  if (__atomic_fetch_add(&rankwatch_activity.running_kernels, 1, __ATOMIC_RELAXED) == 0 &&
      time > __atomic_load_n(&counted_until, __ATOMIC_RELAXED))
    __atomic_store_n(&counted_until, time, __ATOMIC_RELAXED);
}

/* Channels and communicators run side by side, and the time that they share is counted once. */
/* NOLINTNEXTLINE(readability-non-const-parameter) */
void end_kernel(int* running, unsigned long time) {
  unsigned long since = __atomic_load_n(&counted_until, __ATOMIC_RELAXED);
  if (time > since && __atomic_compare_exchange_n(&counted_until, &since, time, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    __atomic_add_fetch(&rings->head.kernel_ns, time - since, __ATOMIC_RELAXED);
  __atomic_sub_fetch(&rankwatch_activity.running_kernels, 1, __ATOMIC_RELAXED);
  __atomic_sub_fetch(running, 1, __ATOMIC_RELAXED);
  __atomic_add_fetch(&rings->head.kernel_events, 1, __ATOMIC_RELAXED);
}
