// Time as the project counts it, and durations as users write them.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace rankwatch {

using Millis = std::chrono::milliseconds;
using namespace std::chrono_literals;

// CLOCK_MONOTONIC. Comparable only within one machine.
Millis monotonic_now();

// CLOCK_REALTIME, since 1970.
inline Millis wall_clock_now() {
  return std::chrono::duration_cast<Millis>(std::chrono::system_clock::now().time_since_epoch());
}

inline double seconds_of(Millis duration) { return std::chrono::duration<double>{duration}.count(); }

// "20s", "5m", "1h", "1h30m", "500ms" or plain seconds. Throws Error for anything else, or more than a year.
Millis parse_duration(std::string_view text);

// The shortest form that parse_duration reads: tenths below ten seconds, whole seconds above.
std::string format_duration(Millis duration);

}  // namespace rankwatch
