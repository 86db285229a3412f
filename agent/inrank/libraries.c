#include "agent/inrank/libraries.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stddef.h>

/* pthread_atfork is not in glibc's shared library, and calls this. musl has none, and resets its own lock. */
extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void* library)
    __attribute__((weak));

enum { kMostWaitsBeforeFork = 2000 }; /* of a millisecond each; the forking thread may itself hold up the search */

static atomic_int searches;
static atomic_int forks;
static atomic_int has_threads;

static void before_fork(void) {
  const int saved = errno;
  ++forks;
  for (int wait = 0; searches > 0 && wait < kMostWaitsBeforeFork; ++wait) poll(NULL, 0, 1);
  errno = saved;
}

static void in_parent(void) { --forks; }

/* A count that stays above 0 rules out all further searches. */
static void in_child(void) {
  searches = 0;
  if (!has_threads) --forks;
}

__attribute__((constructor)) static void watch_forks(void) {
  if (__register_atfork != NULL) __register_atfork(before_fork, in_parent, in_child, NULL);
}

int search_libraries(int (*visit)(struct dl_phdr_info*, size_t, void*), void* data) {
  if (forks > 0) return 0;
  ++searches;
  const int result = forks == 0 ? dl_iterate_phdr(visit, data) : 0;
  --searches;
  return result;
}

void note_new_thread(void) { has_threads = 1; }
