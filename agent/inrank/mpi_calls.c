/* Stands in for MPI's functions that wait or transfer, and records their arguments.
 *
 * It needs no header of any MPI: all these arguments are passed as integers, and it hands them on unchanged. It has
 * each function's PMPI name too, since Open MPI's Fortran bindings call that. */
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/call_log.h"
#include "agent/inrank/mpi_communicators.h"
#include "agent/inrank/mpi_targets.h"

enum { kCountError = 2, kOtherError = 15 }; /* both are errors in every MPI */

/* No function has more arguments. Those that a caller has not given are read from its frame, and ignored. */
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l
#define INLINE static inline __attribute__((always_inline))
typedef int (*Function)(PARAMETERS);

/* A thread keeps its place for good. NULL if all places are taken. */
static struct MpiThread* own_thread(void) {
  const unsigned long self = (unsigned long)__builtin_thread_pointer();
  for (int place = 0; place < kMpiThreads; ++place) {
    struct MpiThread* thread = &rankwatch_mpi.threads[place];
    if (thread->owner == self) return thread;
    if (thread->owner != 0 || !__sync_bool_compare_and_swap(&thread->owner, 0, self)) continue;
    thread->is_main = syscall(SYS_gettid) == getpid();
    return thread;
  }
  return NULL;
}

/* `arguments` are counted from 1, and the one at 0 is 0. */
static struct MpiCall call_of(enum MpiFunction function, const long* arguments, int is_large) {
  const struct MpiForm* form = &kMpiForms[function];
  return (struct MpiCall){.function = function,
                          .is_send = form->kind == kMpiSend || form->kind == kMpiExchange,
                          .peer = (int)arguments[form->peer],
                          .tag = (int)arguments[form->tag],
                          .count = is_large ? arguments[form->count] : (int)arguments[form->count],
                          .communicator = form->kind == kMpiFinalize ? rankwatch_mpi.communicators[0].handle
                                                                     : mpi_handle(arguments[form->communicator]),
                          .request = form->kind == kMpiWait ? arguments[form->result] : 0};
}

static int is_collective(const struct MpiForm* form) {
  return form->kind == kMpiCollective || form->kind == kMpiMakeCommunicator || form->kind == kMpiFinalize;
}

/* NULL if the call is not recorded. A profiling tool, or MPI itself, may call one function from within another. */
static struct MpiThread* enter(enum MpiFunction function, const long* arguments, int is_large, const void* mpi) {
  struct MpiThread* thread = is_recorded_mpi(mpi) ? own_thread() : NULL;
  /* The frame's address tells this also after an exception has left a call. */
  if (thread == NULL || (unsigned long)arguments < thread->frame) return NULL;
  const struct MpiForm* form = &kMpiForms[function];
  const struct MpiCall call = thread->calls[0] = call_of(function, arguments, is_large);
  if (form->kind == kMpiExchange) {
    thread->calls[1] = call;
    thread->calls[1].is_send = 0;
    thread->calls[1].peer = (int)arguments[form->second_peer];
    thread->calls[1].tag = (int)arguments[form->second_peer + 1];
    thread->calls[1].count = is_large ? arguments[form->second_count] : (int)arguments[form->second_count];
  }
  struct MpiCommunicator* group = is_collective(form) ? find_communicator(call.communicator) : NULL;
  if (group != NULL) group->collectives[(thread->sequence = ++group->count) % kMpiCollectives] = call;
  if (form->kind == kMpiFreeCommunicator && arguments[form->result] != 0)
    forget_communicator(mpi_handle_at(arguments[form->result]));
  if (thread->is_main) {
    rankwatch_activity.is_in_mpi = 1;
    if (!form->polls && form->kind != kMpiWait)
      log_call(kMpiCalls, (unsigned long)call.peer * kMpiFunctions + function, (unsigned long)call.count);
  }
  thread->frame = (unsigned long)arguments;
  return thread;
}

static void add_transfer(const struct MpiCall* call) {
  rankwatch_activity.has_transfers = 1;
  rankwatch_mpi.transfers[rankwatch_mpi.transfer_count++ % kMpiTransfers] = *call;
}

static void leave(struct MpiThread* thread, const long* arguments, int error) {
  struct MpiCall* call = &thread->calls[0];
  const struct MpiForm* form = &kMpiForms[call->function];
  const long result = error == 0 ? arguments[form->result] : 0;
  if (form->kind == kMpiSend || form->kind == kMpiReceive || form->kind == kMpiExchange) {
    if (result != 0) call->request = mpi_handle_at(result);
    add_transfer(call);
    if (form->kind == kMpiExchange) add_transfer(&thread->calls[1]);
  } else if (form->kind == kMpiCollective && result != 0) {
    struct MpiCommunicator* group = find_communicator(call->communicator);
    if (group != NULL) group->collectives[thread->sequence % kMpiCollectives].request = mpi_handle_at(result);
  } else if (form->kind == kMpiMakeCommunicator && result != 0) {
    note_communicator(mpi_handle_at(result));
  }
  thread->frame = 0;
  if (thread->is_main) rankwatch_activity.is_in_mpi = 0;
}

/* MPI's function is called from the exported one, so that a stack shows no other frame between the two. */
INLINE int forward(enum MpiFunction function, int is_large, struct MpiTarget target, PARAMETERS) {
  const long arguments[] = {0, ARGUMENTS};
  const struct MpiForm* form = &kMpiForms[function];
  Function next;
  *(void**)&next = target.function;
  if (next == NULL) return kOtherError;
  if (is_large && target.lacks_large_counts &&
      (arguments[form->count] > INT_MAX || arguments[form->second_count] > INT_MAX))
    return kCountError;
  struct MpiThread* thread = enter(function, arguments, is_large, target.mpi);
  const int error = next(ARGUMENTS);
  if (thread != NULL) leave(thread, arguments, error);
  return error;
}

#define STAND_IN(name, plain_name, function, is_large)                                                             \
  EXPORTED int name(PARAMETERS) {                                                                                  \
    static struct MpiTargets targets;                                                                              \
    return forward(function, is_large, find_mpi_target(&targets, #name, #plain_name, __builtin_return_address(0)), \
                   ARGUMENTS);                                                                                     \
  }
#define PLAIN(name, ...)                           \
  STAND_IN(MPI_##name, MPI_##name, kMpi_##name, 0) \
  STAND_IN(PMPI_##name, PMPI_##name, kMpi_##name, 0)
#define LARGE(name, ...) \
  PLAIN(name, unused)    \
  STAND_IN(MPI_##name##_c, MPI_##name, kMpi_##name, 1)

RANKWATCH_MPI_FUNCTIONS(PLAIN, LARGE)
