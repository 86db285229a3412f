/* A profiler plugin for NCCL (interface versions 2 to 6), which writes each call to the process's rings.
 *
 * NCCL finds it under this library's name, among those that are already loaded. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/call_log.h"
#include "agent/inrank/next_profiler.h"
#include "agent/inrank/ring_writer.h"

/* From this version on, the events of kernels come from a thread of their own. Before, they pass through the proxy
 * that moves the job's data, and have overrun its queue (NVIDIA/nccl#2039). */
enum { kFirstWithSafeKernelEvents = 23100 };
/* That thread polls every 10 microseconds. With this slack on its timers it takes a fifth of the processor time. */
enum { kTimerSlackNanoseconds = 300000 };

/* A collective's handle is its number, shifted and with the lowest bit set. Other handles are aligned addresses. */
static void* handle_of_number(unsigned long number) {
  return (void*)(number << 1U | 1U); /* NOLINT(performance-no-int-to-ptr) */
}
static int is_number(const void* handle) { return ((unsigned long)handle & 1U) != 0; }

/* `caller` is an address in NCCL, which may be a library of its own or be linked into another. */
static int version_of_nccl(const void* caller) {
  Dl_info place;
  if (dladdr(caller, &place) == 0 || place.dli_fname == NULL || strstr(place.dli_fname, "librccl") != NULL) return 0;
  void* library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == NULL) return 0;
  int (*get_version)(int*);
  *(void**)&get_version = dlsym(library, "ncclGetVersion");
  int version = 0;
  if (get_version != NULL) get_version(&version);
  dlclose(library);
  return version;
}

enum { kNoKernelEvents, kEventsUnderWay, kEventsFromOwnThread };

static int choose_kernel_events(const void* caller) {
  const char* choice = getenv(RANKWATCH_KERNEL_EVENTS_VARIABLE);
  if (choice != NULL && choice[0] == '0') return kNoKernelEvents;
  if (version_of_nccl(caller) >= kFirstWithSafeKernelEvents) return kEventsFromOwnThread;
  return choice != NULL && choice[0] == '1' ? kEventsUnderWay : kNoKernelEvents;
}

static int open_context(void** context, const struct Init* init, const void* caller) {
  const int saved = errno;
  const enum NextProfiler next = load_next_profiler(init->version);
  /* Beside another profiler the handles are that one's, and ours are needed to tell whose kernel an event is of. */
  const int has_kernel_events = next != kHasNextProfiler && init->version >= 5 ? choose_kernel_events(caller) : 0;
  const int mask =
      kGroup | kColl | kP2p | (init->version >= 5 ? kCollApi | kP2pApi : 0) | (has_kernel_events ? kKernelChannel : 0);
  struct Ring* ring = open_ring(init, has_kernel_events);
  if (next == kLostNextProfiler && rings_head() != NULL) rings_head()->lost_profiler = 1;
  *context = ring != NULL ? (void*)ring : &no_handle;
  if (next == kHasNextProfiler) {
    *context = init_next(init, *context, mask);
  } else {
    *init->mask = mask;
  }
  errno = saved;
  return 0;
}

static int init_v2(void** context, int* mask) { return open_context(context, &(struct Init){2, mask}, NULL); }

static int init_v3(void** context, int* mask) { return open_context(context, &(struct Init){3, mask}, NULL); }

static int init_v4(void** context, int* mask, const char* name, unsigned long id, int nodes, int size, int rank,
                   void* logger) {
  return open_context(context, &(struct Init){4, mask, name, id, nodes, size, rank, logger}, NULL);
}

static int init_v5(void** context, unsigned long id, int* mask, const char* name, int nodes, int size, int rank,
                   void* logger) {
  return open_context(context, &(struct Init){5, mask, name, id, nodes, size, rank, logger},
                      __builtin_return_address(0));
}

static int init_v6(void** context, unsigned long id, int* mask, const char* name, int nodes, int size, int rank,
                   void* logger) {
  return open_context(context, &(struct Init){6, mask, name, id, nodes, size, rank, logger},
                      __builtin_return_address(0));
}

static void log_nccl_call(const struct Ring* ring, const char* call, size_t count, int peer) {
  unsigned long kind = ring->id + (unsigned)peer;
  for (; call != NULL && *call != '\0'; ++call) kind = kind * 31 + (unsigned char)*call;
  log_call(kNcclCalls, kind, count);
}

/* These events also come for each replay of a CUDA graph, where NCCL tells of those. */
#define LOG_EVENT(ring, kind, event)                                                                   \
  do {                                                                                                 \
    if ((kind) == kColl) log_nccl_call(ring, (event)->coll.call, (event)->coll.count, 0);              \
    if ((kind) == kP2p) log_nccl_call(ring, (event)->p2p.call, (event)->p2p.count, (event)->p2p.peer); \
  } while (0)

static int finish_start(void* context, void** handle, void* event, void* own_handle) {
  if (has_next_profiler()) return start_next(context, handle, event);
  *handle = own_handle != NULL ? own_handle : &no_handle;
  return 0;
}

static int start_v3(void* context, void** handle, struct EventV3* event) {
  struct Ring* ring = ring_of(own_context(context));
  if (ring != NULL && (event->kind == kColl || event->kind == kP2p)) {
    ring->id = event->id;
    ring->rank = event->rank;
    LOG_EVENT(ring, event->kind, event);
    if (event->kind == kP2p) add_transfer(ring, &event->p2p);
    if (event->kind == kColl)
      add_collective(ring, event->coll.call, event->coll.count, event->coll.type, event->coll.root);
  }
  return finish_start(context, handle, event, NULL);
}

static int start_v4(void* context, void** handle, struct Event* event) {
  struct Ring* ring = ring_of(own_context(context));
  if (ring != NULL) LOG_EVENT(ring, event->narrow_kind, event);
  if (ring != NULL && event->narrow_kind == kP2p) add_transfer(ring, &event->p2p);
  if (ring != NULL && event->narrow_kind == kColl)
    add_collective(ring, event->coll.call, event->coll.count, event->coll.type, event->coll.root);
  return finish_start(context, handle, event, NULL);
}

/* Returns the count of running channels that the kernel belongs to, which is its handle. */
static int* note_kernel(struct Ring* ring, const struct Event* event) {
  if (ring->has_kernel_events == kEventsFromOwnThread) prctl(PR_SET_TIMERSLACK, kTimerSlackNanoseconds);
  ring->has_kernel_events = kEventsUnderWay;
  const unsigned long parent = (unsigned long)event->parent;
  const int is_transfer = !is_number(event->parent) && parent - (unsigned long)ring < sizeof *ring;
  if (is_number(event->parent) && parent >> 1U > ring->begun) ring->begun = parent >> 1U;
  int* running = is_transfer ? (int*)event->parent : &ring->running;
  begin_kernel(running, event->kernel.time);
  return running;
}

/* The API's events keep the caller's count and type, and from NCCL 2.29 on they alone tell of a broadcast. */
static void* note_v5(struct Ring* ring, const struct Event* event) {
  LOG_EVENT(ring, event->kind, event);
  switch (event->kind) {
    case kCollApi:
      ring->captured |= event->coll_api.captured;
      return handle_of_number(add_collective(ring, event->coll_api.call, event->coll_api.count, event->coll_api.type,
                                             event->coll_api.root));
    case kP2pApi:
      ring->captured |= event->p2p_api.captured;
      return NULL;
    case kColl:
      /* The replay of a CUDA graph has no event of the API, and shows that the job moves all the same. */
      if (ring->captured) __atomic_add_fetch(&rings_head()->calls, 1, __ATOMIC_RELAXED);
      return (void*)event->parent;
    case kP2p:
      return add_transfer(ring, &event->p2p);
    case kKernelChannel:
      return ring->has_kernel_events ? note_kernel(ring, event) : NULL;
    default:
      return NULL;
  }
}

static int start_v5(void* context, void** handle, struct Event* event) {
  struct Ring* ring = ring_of(own_context(context));
  return finish_start(context, handle, event, ring != NULL ? note_v5(ring, event) : NULL);
}

static int stop(void* handle) { return has_next_profiler() ? stop_next(handle) : 0; }

static int note_state(void* handle, int state, void* arguments) {
  if (has_next_profiler()) return state_next(handle, state, arguments);
  if (state == kKernelChannelStop && arguments != NULL && !is_number(handle) && ring_of(handle) != NULL)
    end_kernel(handle, *(const unsigned long*)arguments);
  return 0;
}

static int finalize(void* context) {
  struct Ring* ring = ring_of(own_context(context));
  if (ring != NULL) close_ring(ring);
  finalize_next(context);
  return 0;
}

/* Each is laid out as struct Profiler. */
EXPORTED const void* const ncclProfiler_v2[] = {"rankwatch", init_v2, start_v3, stop, note_state, finalize};
EXPORTED const void* const ncclProfiler_v3[] = {"rankwatch", init_v3, start_v3, stop, note_state, finalize};
EXPORTED const void* const ncclProfiler_v4[] = {"rankwatch", init_v4, start_v4, stop, note_state, finalize};
EXPORTED const void* const ncclProfiler_v5[] = {"rankwatch", init_v5, start_v5, stop, note_state, finalize};
EXPORTED const void* const ncclProfiler_v6[] = {"rankwatch", init_v6, start_v5, stop, note_state, finalize};
