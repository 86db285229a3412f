// Times of the clock, as text.
#pragma once

#include <array>
#include <ctime>
#include <string>

namespace rankwatch {

// The pattern is strftime's.
inline std::string format_time(std::time_t time, const char* pattern, bool in_utc) {
  std::tm parts{};
  (in_utc ? ::gmtime_r : ::localtime_r)(&time, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), pattern, &parts)};
}

inline std::string time_now(const char* pattern, bool in_utc) {
  return format_time(std::time(nullptr), pattern, in_utc);
}

}  // namespace rankwatch
