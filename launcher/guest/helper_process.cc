#include "launcher/guest/helper_process.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "common/base/files.h"

namespace rankwatch {

void become_helper(const char* name, const std::set<int>& kept, pid_t parent) {
  ::prctl(PR_SET_NAME, name);
  if (parent != 0) {
    ::setsid();
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(0);
  }
  for (const auto& entry : list_directory("/proc/self/fd")) {
    const int fd = parse_number<int>(entry).value_or(STDIN_FILENO);
    if (!kept.contains(fd)) fd > STDERR_FILENO ? static_cast<void>(::close(fd)) : silence(fd);
  }
}

}  // namespace rankwatch
