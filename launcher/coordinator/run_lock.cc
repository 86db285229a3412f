#include "launcher/coordinator/run_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr auto kLockFile = "/coordinator.lock";
constexpr struct flock kWholeFile { .l_type = F_WRLCK, .l_whence = SEEK_SET };

// The term and the host.
Strings claim_in(const std::string& directory) {
  auto words = split(read_file(directory + kLockFile).value_or(""), " \n");
  words.resize(2);
  return words;
}

}  // namespace

RunLock::RunLock(const std::string& directory) : file_{open_file(directory + kLockFile, O_RDWR | O_CREAT)} {
  if (!file_) throw os_error("cannot open " + directory + kLockFile);
  if (auto lock = kWholeFile; ::fcntl(file_.get(), F_OFD_SETLK, &lock) != 0 && (errno == EAGAIN || errno == EACCES))
    throw Error{"another coordinator has the run"};
}

// The line has a fixed length, so that a later claim needs no room on the disk.
void RunLock::claim(std::int64_t term) {
  const auto line = strf("{:300}\n", strf("{} {}", term, own_host_name()));
  if (::pwrite(file_.get(), line.data(), line.size(), 0) > 0) ::fsync(file_.get());
}

std::int64_t claimed_term(const std::string& directory) {
  return parse_number<std::int64_t>(claim_in(directory).front()).value_or(0);
}

std::optional<std::string> host_of_coordinator(const std::string& directory) {
  const auto file = open_file(directory + kLockFile, O_RDONLY);
  auto lock = kWholeFile;
  if (!file || ::fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
  return claim_in(directory).back();
}

}  // namespace rankwatch
