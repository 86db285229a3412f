// The ranks exchange far fewer bytes a second than they did at first.
#include <algorithm>
#include <span>

#include "diagnostics/rules/rules.h"
#include "diagnostics/rules/slow/rounds.h"

namespace rankwatch {
namespace {

constexpr double kDecayed = 0.6;
constexpr double kDecaying = 0.8;

double median_of(std::span<const TrafficRate> rounds) {
  std::vector<double> rates;
  for (const auto& round : rounds) rates.push_back(static_cast<double>(round.bytes_per_second));
  std::sort(rates.begin(), rates.end());
  return rates[rates.size() / 2];
}

}  // namespace

Findings rules::decay(const Situation& situation) {
  const std::span<const TrafficRate> rates{situation.model.profiles.rates};
  if (rates.size() < 2 * kRounds) return {};
  const double first = median_of(rates.first(kRounds));
  const double last = median_of(rates.last(kRounds));
  if (last >= kDecayed * first) return {};
  auto since = rates.size() - 2;
  while (since > 0 && static_cast<double>(rates[since - 1].bytes_per_second) < kDecaying * first) --since;
  return {{.role = FindingRole::context,
           .cites = {{ProfileSummary::kType, rates.front().time}, {ProfileSummary::kType, rates.back().time}},
           .details = details::Decay{rates[since].time, last / first}}};
}

}  // namespace rankwatch
