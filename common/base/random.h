// Randomness from the kernel.
#pragma once

#include <random>
#include <string>

namespace rankwatch {

inline int random_between(int lowest, int highest) {
  std::random_device source{"/dev/urandom"};
  return std::uniform_int_distribution{lowest, highest}(source);
}

inline std::string random_hex(std::size_t digits) {
  std::random_device source{"/dev/urandom"};
  std::string text(digits, '0');
  for (char& digit : text) digit = "0123456789abcdef"[source() % 16];
  return text;
}

}  // namespace rankwatch
