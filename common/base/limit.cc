#include "common/base/limit.h"

#include <array>
#include <cmath>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::array<std::string_view, 5> kPrefixes{"", "k", "m", "g", "t"};
constexpr double kLowestRate = 8e3;
constexpr double kHighestRate = 1e12;

}  // namespace

std::uint64_t parse_rate(std::string_view text) {
  const auto rate = lower_case(text);
  if (rate == "none") return 0;
  double number = 0;
  const auto [end, error] = std::from_chars(rate.data(), rate.data() + rate.size(), number, std::chars_format::fixed);
  const auto unit = std::string_view{rate}.substr(end - rate.data());
  for (std::size_t power = 0; error == std::errc{} && power < kPrefixes.size(); ++power) {
    for (const auto* form : {"bit", "bps", "ibit", "ibps"}) {
      if (unit != std::string{kPrefixes.at(power)} + form && !(unit.empty() && power == 0)) continue;
      const double bits = number * std::pow(*form == 'i' ? 1024 : 1000, power) * (unit.ends_with("bps") ? 8 : 1);
      if (!(bits >= kLowestRate && bits <= kHighestRate))
        throw Error{strf("the rate {} is not between 8kbit and 1tbit", text)};
      return std::llround(bits);
    }
  }
  throw Error{strf("'{}' is not a rate", printable(text)),
              "write it as for tc, such as 200mbit or 10gbit; none lifts a limit"};
}

std::string format_rate(std::uint64_t bits_per_second) {
  if (bits_per_second == 0) return "none";
  std::size_t power = 0;
  for (; bits_per_second % 1000 == 0 && power + 1 < kPrefixes.size(); ++power) bits_per_second /= 1000;
  return strf("{}{}bit", bits_per_second, kPrefixes.at(power));
}

std::string Limit::setting() const {
  return format_rate(bits_per_second) + (delay > 0ms ? strf(" delay {}ms", delay.count()) : "") +
         (jitter > 0ms ? strf(" jitter {}ms", jitter.count()) : "") +
         (loss_per_million > 0 ? strf(" loss {}%", loss_per_million / 1e4) : "");
}

}  // namespace rankwatch
