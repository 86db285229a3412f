#include "common/base/duration.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {

Millis monotonic_now() {
  return std::chrono::duration_cast<Millis>(std::chrono::steady_clock::now().time_since_epoch());
}

Millis parse_duration(std::string_view text) {
  static const std::map<std::string_view, double> millis_per_unit{
      {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}};
  const auto bad = [&] { return Error{strf("'{}' is not a duration", text), "write it as 20s, 5m, 1h or seconds"}; };
  if (text.empty()) throw bad();

  double total = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const auto number = rest.substr(0, rest.find_first_not_of("0123456789."));
    rest.remove_prefix(number.size());
    const auto unit = rest.substr(0, rest.find_first_of("0123456789."));
    rest.remove_prefix(unit.size());

    double value = 0;
    const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), value);
    const auto scale = millis_per_unit.find(number == text ? "s" : unit);
    if (error != std::errc{} || end != number.data() + number.size() || scale == millis_per_unit.end()) throw bad();
    total += value * scale->second;
  }
  if (total > 366 * 86400e3) throw Error{strf("'{}' is longer than a year", text)};
  return Millis{std::llround(total)};
}

std::string format_duration(Millis duration) {
  const auto millis = std::max<Millis::rep>(duration.count(), 0);
  const auto seconds = millis / 1000;
  if (seconds < 10 && millis % 1000 >= 100) return strf("{}.{}s", seconds, millis % 1000 / 100);
  std::string text;
  if (seconds >= 3600) text += strf("{}h", seconds / 3600);
  if (seconds % 3600 >= 60) text += strf("{}m", seconds % 3600 / 60);
  if (seconds % 60 != 0 || text.empty()) text += strf("{}s", seconds % 60);
  return text;
}

}  // namespace rankwatch
