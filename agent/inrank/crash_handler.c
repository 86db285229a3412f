/* Holds a crashing process still until the agent has its stacks, then lets it die as it would have.
 *
 * The handler stands in for the default action, and is shown to the program as that. So libraries that install theirs
 * only where there is none still do, and handlers that end by restoring the default, as Python's faulthandler and
 * PyTorch's loader workers do, end in ours. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "agent/inrank/agent_link.h"

static const int kFatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
enum { kGuardSize = 64 << 10, kLargestSpareStack = 1 << 30 };

static int real_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  static int (*next)(int, const struct sigaction*, struct sigaction*);
  if (next == NULL) *(void**)&next = dlsym(RTLD_NEXT, "sigaction");
  return next(number, action, old);
}

static int is_fatal(int number) {
  for (size_t index = 0; index < sizeof kFatal / sizeof *kFatal; ++index) {
    if (kFatal[index] == number) return 1;
  }
  return 0;
}

static void on_fatal_signal(int number, siginfo_t* info, void* context) {
  (void)context;
  await_snapshot((struct Notice){
      .signal = number, .code = info->si_code, .sender = info->si_pid, .address = (unsigned long)info->si_addr});
  real_sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  raise(number); /* it is blocked until we return, so a core file shows where it first struck */
}

static const struct sigaction kOurs = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved ones */
EXPORTED int sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  const int restores_default = action != NULL && action->sa_handler == SIG_DFL && is_fatal(number) && has_agent();
  const int result = real_sigaction(number, restores_default ? &kOurs : action, old);
  if (result == 0 && old != NULL && old->sa_sigaction == on_fatal_signal)
    *old = (struct sigaction){.sa_handler = SIG_DFL};
  return result;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED sighandler_t signal(int number, sighandler_t handler) {
  static sighandler_t (*next)(int, sighandler_t);
  if (next == NULL) *(void**)&next = dlsym(RTLD_NEXT, "signal");
  if (!is_fatal(number)) return next(number, handler);
  struct sigaction old;
  return sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, &old) == 0
             ? old.sa_handler
             : SIG_ERR;
}

/* Our handler runs on this stack when the main thread has overflowed its own. The job's handlers with SA_ONSTACK then
 * run on it too, so it is as large as the stack that they would have had. Its pages cost nothing until they are used.
 */
static void add_spare_stack(void) {
  stack_t old;
  struct rlimit limit;
  if (sigaltstack(NULL, &old) != 0 || (old.ss_flags & SS_DISABLE) == 0) return;
  if (getrlimit(RLIMIT_STACK, &limit) != 0 || limit.rlim_cur > kLargestSpareStack) return;
  char* start = mmap(NULL, kGuardSize + limit.rlim_cur, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start != MAP_FAILED && mprotect(start + kGuardSize, limit.rlim_cur, PROT_READ | PROT_WRITE) == 0)
    sigaltstack(&(stack_t){.ss_sp = start + kGuardSize, .ss_size = limit.rlim_cur}, NULL);
}

__attribute__((constructor)) static void install_crash_handler(void) {
  if (!has_agent()) return;
  const int saved = errno;
  signal(0, SIG_DFL); /* fails, but finds libc's function while that is safe to do */
  for (size_t index = 0; index < sizeof kFatal / sizeof *kFatal; ++index) {
    struct sigaction old;
    if (real_sigaction(kFatal[index], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
      real_sigaction(kFatal[index], &kOurs, NULL);
  }
  add_spare_stack();
  errno = saved;
}
