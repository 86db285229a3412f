// A short hash for telling whether something changed. Not for security.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace rankwatch {

using Fingerprint = std::uint64_t;

// Keeps to 52 bits, which every JSON reader holds exactly.
inline Fingerprint fingerprint(std::string_view bytes, Fingerprint earlier = 0) {
  return (std::hash<std::string_view>{}(bytes) ^ (earlier * 0x9E3779B97F4A7C15ULL)) >> 12U;
}

}  // namespace rankwatch
