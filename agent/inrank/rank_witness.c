/* Tells the agent what only a rank itself knows when another launcher has started it: its number and its exit status.
 * It also lets an agent read the rank that is not its ancestor. */
#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/next_function.h"

#pragma weak on_exit /* musl has none */

extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void* library)
    __attribute__((weak));

/* The constructor c10d::Backend(int rank, int size). PyTorch makes its default group's backend first. */
#define BACKEND_CONSTRUCTOR "_ZN4c10d7BackendC2Eii"

static unsigned long reader;
static int told_group_in; /* the process that has sent its group notice */
static int may_be_rank;

static int number_in(const char* variable) {
  int number = 0;
  for (const char* digit = getenv(variable); digit != NULL && *digit >= '0' && *digit <= '9' && number < 1 << 24;
       ++digit)
    number = 10 * number + (*digit - '0');
  return number;
}

EXPORTED void construct_backend(void* backend, int rank, int size) __asm__(BACKEND_CONSTRUCTOR);
void construct_backend(void* backend, int rank, int size) {
  if (has_agent() && told_group_in != getpid()) {
    told_group_in = getpid();
    may_be_rank = 1;
    tell_agent(
        (struct Notice){.kind = kNoticeGroup, .code = number_in("MASTER_PORT"), .rank = rank, .world_size = size}, NULL,
        0);
  }
  static void (*next)(void*, int, int);
  if (next == NULL) *(void**)&next = next_function(BACKEND_CONSTRUCTOR, __builtin_return_address(0), "libtorch_cpu.so");
  next(backend, rank, size);
}

static void tell_of_exit(int status, void* unused) {
  (void)unused;
  if (may_be_rank) tell_agent((struct Notice){.kind = kNoticeExit, .code = status & 0xFF}, NULL, 0);
}

/* Yama's scope 1 asks for this, and a forked child does not inherit it. Without Yama the call fails. */
static void admit_reader(void) {
  const int saved = errno;
  prctl(PR_SET_PTRACER, reader, 0, 0, 0);
  errno = saved;
}

/* Other programs than Python and MPI's are left alone, since a small tool may have a seccomp filter against sockets. */
extern int Py_IsInitialized(void) __attribute__((weak));
extern int PMPI_Initialized(int* flag) __attribute__((weak));

__attribute__((constructor)) static void witness_rank(void) {
  if (!has_agent()) return;
  may_be_rank = Py_IsInitialized != NULL || PMPI_Initialized != NULL;
  if (on_exit != NULL) on_exit(tell_of_exit, NULL);
  reader = (unsigned long)number_in(RANKWATCH_READER_VARIABLE);
  if (reader == 0) return;
  admit_reader();
  if (may_be_rank && __register_atfork != NULL) __register_atfork(NULL, NULL, admit_reader, NULL);
}
