#include "agent/core/scratch.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

std::string path_of(const Bootstrap& bootstrap, Scratch kind) {
  const auto temporary = own_variable("TMPDIR");
  const bool in_memory = kind == Scratch::memory && ::access("/dev/shm", W_OK) == 0;
  return strf("{}/rankwatch-{}-{}",
              in_memory           ? "/dev/shm"
              : temporary.empty() ? "/tmp"
                                  : temporary,
              bootstrap.run_id, bootstrap.node);
}

bool is_ours(const std::string& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid();
}

}  // namespace

std::string make_scratch(const Bootstrap& bootstrap, Scratch kind) {
  auto path = path_of(bootstrap, kind);
  if (::mkdir(path.c_str(), 0700) != 0 && (errno != EEXIST || !is_ours(path))) throw os_error("cannot make " + path);
  return path;
}

void remove_scratch(const Bootstrap& bootstrap) {
  for (const auto kind : {Scratch::memory, Scratch::disk}) {
    std::error_code ignored;
    if (const auto path = path_of(bootstrap, kind); is_ours(path)) std::filesystem::remove_all(path, ignored);
  }
}

}  // namespace rankwatch
