#include "diagnostics/rules/slow/gpu_slowdown.h"

#include <algorithm>

namespace rankwatch {
namespace {

using Reason = details::GpuSlowdown::Reason;

// Sound GPUs under one power limit differ by a few percent.
constexpr double kLowerShare = 0.88;
constexpr double kThrottledShare = 0.1;  // of the time
constexpr int kLoadedPercent = 50;       // an idle GPU lowers its clock

std::optional<int> median_of(const std::vector<const GpuPace*>& gpus, std::optional<int> GpuPace::*measure) {
  std::vector<int> values;
  for (const auto* gpu : gpus) {
    if (const auto value = gpu->*measure) values.push_back(*value);
  }
  if (values.empty()) return std::nullopt;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::map<std::string, GpuPace> usual_by_model(const ProfileRound& round) {
  std::map<std::string, std::vector<const GpuPace*>> models;
  for (const auto& rank : round.ranks) {
    if (rank.gpu) models[rank.gpu->name].push_back(&*rank.gpu);
  }
  std::map<std::string, GpuPace> usual;
  for (const auto& [name, gpus] : models) {
    for (const auto measure :
         {&GpuPace::clock_mhz, &GpuPace::power_watts, &GpuPace::power_limit_watts, &GpuPace::temperature_celsius})
      usual[name].*measure = median_of(gpus, measure);
  }
  return usual;
}

Reason reason_of(const GpuPace& own, const GpuPace& usual) {
  const auto is_lower = [&](std::optional<int> GpuPace::*measure) {
    return own.*measure && usual.*measure && *(own.*measure) < kLowerShare * *(usual.*measure);
  };
  const auto& reasons = own.clock_reasons;
  if (std::any_of(reasons.begin(), reasons.end(), [](const std::string& one) { return one.ends_with("_slowdown"); }))
    return Reason::throttled;
  if (!is_lower(&GpuPace::clock_mhz) || own.utilization_percent < kLoadedPercent) return Reason::none;
  return is_lower(&GpuPace::power_limit_watts) ? Reason::power_limit : Reason::clock;
}

}  // namespace

std::map<Rank, details::GpuSlowdown> gpu_slowdowns(const Rounds& rounds) {
  std::map<Rank, details::GpuSlowdown> found;
  std::map<Rank, std::size_t> slow_rounds;
  std::map<Rank, Millis> throttled_at_first;
  for (const auto* round : rounds) {
    const auto usual = usual_by_model(*round);
    for (const auto& rank : round->ranks) {
      if (!rank.gpu) continue;
      const auto& own = *rank.gpu;
      const auto throttled = own.throttled.value_or(0ms);
      const auto at_first = throttled_at_first.try_emplace(rank.summary.rank, throttled).first->second;
      const auto reason = reason_of(own, usual.at(own.name));
      found[rank.summary.rank] = {reason, &own, usual.at(own.name), throttled - at_first};
      slow_rounds[rank.summary.rank] += reason != Reason::none ? 1 : 0;
    }
  }
  const auto span = rounds.back()->time - rounds.front()->time;
  for (auto& [rank, slowdown] : found) {
    if (slow_rounds.at(rank) < rounds.size()) slowdown.reason = Reason::none;
    // The counter also shows the slowdowns that came and went between two readings.
    if (slowdown.throttled > kThrottledShare * span) slowdown.reason = Reason::throttled;
  }
  std::erase_if(found, [](const auto& entry) { return entry.second.reason == Reason::none; });
  return found;
}

}  // namespace rankwatch
