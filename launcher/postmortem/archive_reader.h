// A file's members through libarchive. A file that is no archive, compressed or not, is its one member.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace rankwatch {

class ArchiveReader {
 public:
  // The descriptor stays the caller's. These throw Error.
  ArchiveReader(int fd, std::string name);

  // The next regular file's path; for a file that is no archive, empty.
  std::optional<std::string> next();
  // Empty at the member's end. What grows to a thousand times its size, and over a GiB, is refused.
  std::string_view read();

  [[nodiscard]] std::int64_t consumed() const;

 private:
  void open(bool may_be_tar);
  [[noreturn]] void fail() const;

  int fd_;
  std::int64_t start_;  // negative for a pipe
  std::shared_ptr<void> handle_;
  std::string name_;
  std::string buffer_;
  std::int64_t produced_ = 0;
};

}  // namespace rankwatch
