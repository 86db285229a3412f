#include "diagnostics/import/log_clock.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestPrefix = 72;  // of tags and a date, before the time of day
constexpr std::size_t kKeptText = 300;
constexpr int kSecondsInDay = 24 * 3600;

// Whether the text ends in the form, in which 9 stands for a digit and ? for any byte.
bool ends_in_form(std::string_view text, std::string_view form) {
  return text.size() >= form.size() &&
         std::equal(form.rbegin(), form.rend(), text.rbegin(), [](char wanted, char byte) {
           return wanted == '?' || (wanted == '9' ? byte >= '0' && byte <= '9' : byte == wanted);
         });
}

int two_digits_at(std::string_view text, std::size_t at) { return 10 * (text[at] - '0') + text[at + 1] - '0'; }

// From the text in front of a time of day.
std::optional<int> day_in(std::string_view text) {
  struct Form {
    std::string_view form;
    std::size_t month;  // counted from the end
    std::size_t day;
  };
  static constexpr std::array<Form, 6> kForms{{{"9999?99?99?", 6, 3},
                                               {"99/99/9999 ", 11, 8},
                                               {"99/99/99 ", 9, 6},
                                               {"99-99 ", 6, 3},
                                               {"99/99 ", 6, 3},
                                               {"9999 ", 5, 3}}};
  static constexpr std::array kDaysBefore{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334};
  for (const auto& [form, month_at, day_at] : kForms) {
    if (!ends_in_form(text, form)) continue;
    const int month = two_digits_at(text, text.size() - month_at);
    if (month >= 1 && month <= 12) return kDaysBefore.at(month - 1) + two_digits_at(text, text.size() - day_at);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Stamp> stamp_in(std::string_view text) {
  for (auto colon = text.find(':', 2); colon != std::string_view::npos; colon = text.find(':', colon + 1)) {
    if (colon + 6 > text.size() || text[colon + 3] != ':' || !ends_in_form(text.substr(0, colon + 6), "99:99:99"))
      continue;
    const auto day = day_in(text.substr(0, colon - 2));
    if (!day && colon > 3) return std::nullopt;
    return Stamp{day, (two_digits_at(text, colon - 2) * 60 + two_digits_at(text, colon + 1)) * 60 +
                          two_digits_at(text, colon + 4)};
  }
  return std::nullopt;
}

Millis time_between(const Stamp& earlier, const Stamp& later) {
  const bool has_dates = earlier.day && later.day;
  const std::int64_t period = std::int64_t{has_dates ? 365 : 1} * kSecondsInDay;
  const auto seconds =
      std::int64_t{has_dates ? *later.day - *earlier.day : 0} * kSecondsInDay + later.second - earlier.second;
  return std::chrono::seconds{(seconds % period + period + period / 2) % period - period / 2};
}

void LogClock::add(std::string_view line, const LogPlace& place, bool is_step) {
  const auto stamp = stamp_in(line.substr(0, kLongestPrefix));
  auto& last = times_.last;
  if (!stamp) {
    if (last && is_step) last->steps_after = std::min(last->steps_after + 1, 1 << 30);
    return;
  }
  const auto gap = last ? time_between(last->stamp, *stamp) : 0ms;
  if (last && gap >= kShortestSilence) {
    times_.before_gap = last;
    times_.after_gap = *stamp;
  }
  if (!last) last.emplace();
  // Ranks write a little out of order, and the nodes' clocks may be in different zones.
  if (gap >= 0ms) last->stamp = *stamp;
  last->line.place = place;
  last->line.text.assign(line.substr(0, kKeptText));
  last->longest_gap = std::max(last->longest_gap, gap);
  last->steps = std::min(last->steps + (is_step ? 1 : 0), 1 << 30);
  last->steps_after = 0;
}

LogTimes LogClock::times() const {
  auto times = times_;
  for (auto* kept : {&times.last, &times.before_gap}) {
    if (*kept) (*kept)->line.text = trim(printable((*kept)->line.text));
  }
  return times;
}

}  // namespace rankwatch
