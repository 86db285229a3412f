#include "agent/ranks/followed_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Millis kReadInterval = 100ms;
constexpr std::int64_t kLargestRead = 256 << 10;
constexpr std::int64_t kMostUnread = 16 << 20;

// It has a thread of its own, since the file may be on a file system that stops answering. A file that the rank does
// not have to itself may hold an earlier job's errors, so only what is added to it is read.
void read_growing_file(const std::string& path, Output stream, const std::weak_ptr<void>& is_wanted,
                       const std::function<void(const Output&)>& take) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const auto file = open_file(path, O_RDONLY);
  std::int64_t offset = stream.rank < kFirstSharedFile && status.st_size < kLargestRead ? 0 : status.st_size;
  for (; !is_wanted.expired() && ::fstat(file.get(), &status) == 0; std::this_thread::sleep_for(kReadInterval)) {
    if (status.st_size < offset || status.st_size - offset > kMostUnread)
      offset = std::max<std::int64_t>(status.st_size - kLargestRead, 0);
    if (status.st_size == offset) continue;
    stream.bytes = read_at(file.get(), offset, std::min(status.st_size - offset, kLargestRead));
    offset += std::ssize(stream.bytes);
    if (!stream.bytes.empty()) take(stream);
  }
}

std::string target_of(Pid pid, int fd) { return read_link(proc_path(pid, strf("fd/{}", fd))); }

}  // namespace

void FollowedFiles::follow(const std::vector<RankRoot>& ranks) {
  auto earlier = std::exchange(readers_, {});
  std::set<std::string> paths;
  with_own_errors_.clear();
  for (const auto& [rank, pid] : ranks) {
    const Pid parent = read_process(pid).value_or(ProcessInfo{}).parent;
    for (const int fd : {STDERR_FILENO, STDOUT_FILENO}) {
      const auto path = target_of(pid, fd);
      if (!path.starts_with('/') || starts_with_any(path, {"/dev/pts/", "/dev/null"}) || !paths.insert(path).second)
        continue;
      const auto writes_it = [&](const RankRoot& root) { return target_of(root.pid, fd) == path; };
      const bool is_shared = target_of(parent, fd) == path || std::count_if(ranks.begin(), ranks.end(), writes_it) > 1;
      const Output stream{.rank = rank + (is_shared ? kFirstSharedFile : kFirstOwnFile), .errors = fd == STDERR_FILENO};
      if (stream.errors && !is_shared) with_own_errors_.insert(rank);
      if (readers_.insert(earlier.extract({stream.rank, path})).inserted) continue;
      const auto& reader = readers_[{stream.rank, path}];
      const auto take = [this, post = loop_.poster(reader)](const Output& output) {
        post([this, output] { on_output_(output); });
      };
      std::thread{read_growing_file, proc_path(pid, strf("fd/{}", fd)), stream, std::weak_ptr{reader.token}, take}
          .detach();
    }
  }
}

}  // namespace rankwatch
