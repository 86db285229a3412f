#include "agent/inrank/call_log.h"

#include <errno.h>
#include <time.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/shared_file.h"

extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void* library)
    __attribute__((weak));

EXPORTED struct LibraryActivity rankwatch_activity;

static struct CallLog* logs;
static char has_tried;

static void forget_logs(void) {
  logs = NULL;
  has_tried = 0;
}

static void make_logs(void) {
  const int saved = errno;
  /* A forked child makes logs of its own. */
  if (__register_atfork != NULL) __register_atfork(NULL, NULL, forget_logs, NULL);
  logs = make_shared_file(RANKWATCH_CALL_LOG_NAME, kCallSources * sizeof *logs, kNoticeCallLog);
  errno = saved;
}

/* Threads that log at once may overwrite each other's entry. That costs less than a lock, and only blurs the rhythm. */
void log_call(enum CallSource source, unsigned long kind, unsigned long elements) {
  if (!has_tried && !__atomic_test_and_set(&has_tried, __ATOMIC_RELAXED) && has_agent()) make_logs();
  if (logs == NULL) return;
  struct CallLog* log = &logs[source];
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const unsigned long count = log->count;
  log->calls[count % kLoggedCalls] = (struct LoggedCall){(unsigned)(now.tv_sec * 1000 + now.tv_nsec / 1000000),
                                                         (unsigned)kind, elements >> 32U ? ~0U : (unsigned)elements};
  __atomic_store_n(&log->count, count + 1, __ATOMIC_RELEASE);
}
