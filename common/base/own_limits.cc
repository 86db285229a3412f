#include "common/base/own_limits.h"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <optional>

namespace rankwatch {
namespace {

constexpr rlim_t kEnoughFiles = 1 << 20;  // containers may allow a billion

std::optional<rlimit> users_files;

}  // namespace

void loosen_own_limits() {
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit files{};
  if (users_files || ::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  users_files = files;
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, kEnoughFiles));
  ::setrlimit(RLIMIT_NOFILE, &files);
}

void restore_users_limits() {
  if (users_files) ::setrlimit(RLIMIT_NOFILE, &*users_files);
}

std::size_t most_open_files() {
  rlimit files{};
  return ::getrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_cur : 0;
}

}  // namespace rankwatch
