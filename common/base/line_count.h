// Counts the lines of a job's output, of which there may be gigabytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace rankwatch {

inline std::int64_t count_line_ends(std::string_view bytes) {
  constexpr std::size_t kBlock = 128;  // at -O2, GCC vectorises only a loop of a known length
  std::int64_t count = 0;
  for (; bytes.size() >= kBlock; bytes.remove_prefix(kBlock)) {
    std::uint8_t in_block = 0;
    for (std::size_t at = 0; at < kBlock; ++at) in_block += bytes[at] == '\n' ? 1 : 0;
    count += in_block;
  }
  return count + std::count(bytes.begin(), bytes.end(), '\n');
}

}  // namespace rankwatch
