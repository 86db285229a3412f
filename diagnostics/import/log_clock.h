// Follows the time stamps of a log, to find a long silence at its end.
#pragma once

#include <optional>
#include <string_view>

#include "common/records/output.h"

namespace rankwatch {

// The first time of day in the text, with the date in front of it. Without a date it must start the text.
std::optional<Stamp> stamp_in(std::string_view text);
// Negative if `later` is the earlier one. If either has no date, it is less than half a day.
Millis time_between(const Stamp& earlier, const Stamp& later);

// A shorter silence is never taken for a hang.
constexpr Millis kShortestSilence = 10min;

class LogClock {
 public:
  void add(std::string_view line, const LogPlace& place, bool is_step);
  [[nodiscard]] LogTimes times() const;
  // Null until a line has had a time stamp.
  [[nodiscard]] const Stamp* latest() const { return times_.last ? &times_.last->stamp : nullptr; }

 private:
  LogTimes times_;
};

}  // namespace rankwatch
