#include "common/base/exit_status.h"

#include <sys/wait.h>

#include <cstring>

#include "common/base/strf.h"

namespace rankwatch {

ExitStatus ExitStatus::from_wait_status(int status) {
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status)};
  return {.code = WEXITSTATUS(status)};
}

std::string ExitStatus::describe() const {
  return signal != 0 ? "was killed by " + signal_name(signal) : strf("exited with status {}", code);
}

std::string signal_name(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? strf("SIG{}", name) : strf("signal {}", signal);
}

}  // namespace rankwatch
