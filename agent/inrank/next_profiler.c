#include "agent/inrank/next_profiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/inrank/libraries.h"
#include "agent/inrank/protocol.h"

enum { kMostContexts = 4096, kLongestName = 256, kProxyEvents = 8 | 16 | 128, kGroupApi = 256, kKernelLaunch = 2048 };

struct Context {
  int is_taken;
  void* own;
  void* next;
  int has_next;
};

_Alignas(8) char no_handle;
static struct Context contexts[kMostContexts];
static const struct Profiler* next;
static int next_version;
static int nccl_version;
static int added_mask; /* the events that only we have asked for */
static int* mask;

static int note_net_plugin(struct dl_phdr_info* library, size_t size, void* name) {
  (void)size;
  if (strstr(library->dlpi_name, "/libnccl-net") == NULL) return 0;
  *(const char**)name = library->dlpi_name;
  return 1;
}

/* NCCL tries the name, then libnccl-profiler-NAME.so, and then its network plugin. */
static void* open_library(const char* name) {
  void* library = dlopen(name[0] != '\0' ? name : "libnccl-profiler.so", RTLD_NOW | RTLD_LOCAL);
  char full_name[kLongestName];
  /* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling): glibc has no snprintf_s */
  snprintf(full_name, sizeof full_name, "libnccl-profiler-%s.so", name);
  if (library == NULL && name[0] != '\0') library = dlopen(full_name, RTLD_NOW | RTLD_LOCAL);
  const char* net_plugin = NULL;
  if (library == NULL && search_libraries(note_net_plugin, (void*)&net_plugin) != 0)
    library = dlopen(net_plugin, RTLD_NOW | RTLD_NOLOAD);
  return library;
}

enum NextProfiler load_next_profiler(int version) {
  static const char* const kSymbols[] = {"ncclProfiler_v2", "ncclProfiler_v3", "ncclProfiler_v4", "ncclProfiler_v5",
                                         "ncclProfiler_v6"};
  if (next != NULL) return kHasNextProfiler;
  const char* name = getenv(RANKWATCH_NEXT_PROFILER_VARIABLE);
  void* library = open_library(name != NULL ? name : "");
  /* Versions 4 to 6 describe their common events alike. The earlier ones each have a layout of their own. */
  const int oldest = version >= 4 ? 4 : version;
  for (int tried = version; library != NULL && tried >= oldest; --tried) {
    const struct Profiler* found = dlsym(library, kSymbols[tried - 2]);
    if (found == NULL) continue;
    nccl_version = version;
    next_version = tried;
    __atomic_store_n(&next, found, __ATOMIC_RELEASE);
    return kHasNextProfiler;
  }
  return name != NULL && name[0] != '\0' ? kLostNextProfiler : kNoNextProfiler;
}

int has_next_profiler(void) { return __atomic_load_n(&next, __ATOMIC_ACQUIRE) != NULL; }

static int call_init(const struct Init* init, void** context) {
  typedef int (*InitV3)(void**, int*);
  typedef int (*InitV4)(void**, int*, const char*, unsigned long, int, int, int, void*);
  typedef int (*InitV5)(void**, unsigned long, int*, const char*, int, int, int, void*);
  if (next_version < 4) return ((InitV3)next->init)(context, init->mask);
  if (next_version == 4)
    return ((InitV4)next->init)(context, init->mask, init->name, init->id, init->nodes, init->size, init->rank,
                                init->logger);
  return ((InitV5)next->init)(context, init->id, init->mask, init->name, init->nodes, init->size, init->rank,
                              init->logger);
}

/* The other profiler gets the address of NCCL's real mask, which it may change at any time. */
void* init_next(const struct Init* init, void* own, int own_mask) {
  struct Context* context = contexts;
  while (context < contexts + kMostContexts && __atomic_exchange_n(&context->is_taken, 1, __ATOMIC_ACQUIRE)) ++context;
  if (context == contexts + kMostContexts) return &no_handle;
  mask = init->mask;
  *mask &= ~added_mask;
  context->own = own;
  context->has_next = call_init(init, &context->next) == 0;
  const int others_mask = *mask;
  added_mask = own_mask & ~others_mask;
  *mask = others_mask | own_mask;
  return context;
}

static struct Context* context_of(void* context) {
  return (unsigned long)context - (unsigned long)contexts < sizeof contexts ? context : NULL;
}

void* own_context(void* context) { return context_of(context) != NULL ? context_of(context)->own : context; }

/* NCCL reports the parents of the events that a profiler asks for too. */
static int is_wanted(unsigned long kind) {
  const int wanted = *mask & ~added_mask;
  const int below_calls = kProxyEvents | kKernelChannel;
  if (next_version == 4 && kind >= kGroupApi) return 0;
  if (kind == kColl || kind == kP2p) return (wanted & ((int)kind | below_calls)) != 0;
  if (kind == kGroup) return (wanted & (kGroup | kColl | kP2p | below_calls)) != 0;
  if (kind == kCollApi) return (wanted & (kCollApi | kColl | below_calls)) != 0;
  if (kind == kP2pApi) return (wanted & (kP2pApi | kP2p | below_calls)) != 0;
  if (kind == kGroupApi)
    return (wanted & (kGroupApi | kCollApi | kP2pApi | kKernelLaunch | kGroup | kColl | kP2p | below_calls)) != 0;
  return 1;
}

static void clear_if_ours(const void** handle) {
  if (*handle == &no_handle) *handle = NULL;
}

int start_next(void* context, void** handle, void* any_event) {
  struct Event* event = any_event;
  const struct Context* ours = context_of(context);
  const unsigned long kind = nccl_version >= 5 ? event->kind : event->narrow_kind;
  *handle = NULL;
  if (context != &no_handle && (ours == NULL || ours->has_next) && is_wanted(kind)) {
    if (nccl_version >= 5 && (kind == kColl || kind == kP2p)) {
      const void** group = kind == kColl ? &event->after_coll.group : &event->after_p2p.group;
      clear_if_ours(group);
      if (next_version == 4) event->parent = *group;
    }
    clear_if_ours(&event->parent);
    /* A process that relays for another gets that one's context. Profilers compare pids, and then leave it alone. */
    next->start(ours != NULL ? ours->next : context, handle, event);
  }
  if (*handle == NULL && kind == kGroup) *handle = &no_handle;
  return 0;
}

int stop_next(void* handle) { return handle != &no_handle && handle != NULL ? next->stop(handle) : 0; }

int state_next(void* handle, int state, void* arguments) {
  return handle != &no_handle && handle != NULL ? next->state(handle, state, arguments) : 0;
}

void finalize_next(void* context) {
  struct Context* ours = context_of(context);
  if (ours == NULL) return;
  if (ours->has_next) next->finalize(ours->next);
  __atomic_store_n(&ours->is_taken, 0, __ATOMIC_RELEASE);
}
