// A rank's stored output. One that has been cut to fit its run directory is two files: its start, and FILE.tail,
// which begins with a note of where it goes on. Offsets count the bytes that were cut out too.
#pragma once

#include <cstdint>
#include <string>

#include "common/base/unique_fd.h"

namespace rankwatch {

inline std::string tail_of(const std::string& path) { return path + ".tail"; }

// Leaves about `kept` bytes of its start and as many of its end, in whole lines. Throws Error.
void cut_log(const std::string& path, std::uint64_t kept);

class StoredLog {
 public:
  // A missing log is an empty one. Throws Error.
  explicit StoredLog(const std::string& path);

  [[nodiscard]] std::uint64_t end() const;
  // Moves the offset on. In the gap it gives the note, and at the end nothing.
  std::string read(std::uint64_t& offset, std::size_t most = 1 << 20) const;
  // From the offset up to `most` bytes.
  [[nodiscard]] std::string text(std::uint64_t offset = 0, std::size_t most = SIZE_MAX) const;

 private:
  UniqueFd head_;
  UniqueFd tail_;
  std::string note_;
  std::uint64_t tail_offset_ = UINT64_MAX;
};

}  // namespace rankwatch
