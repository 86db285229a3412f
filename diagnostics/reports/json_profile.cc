#include <cmath>

#include "diagnostics/reports/json_output.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/verdict/wording/profile.h"

namespace rankwatch {
namespace {

double rounded_share(double share) { return std::round(1000 * share) / 1000; }
Json number_or_null(std::optional<double> number) { return number ? Json(*number) : Json{}; }

Json json_of_rank(const RankProfile& rank) {
  auto shares = Json::object();
  for (const auto& [name, share] : rank.shares.named()) shares[name] = rounded_share(share);
  return {{"rank", rank.rank},
          {"shares", shares},
          {"waiting_for_peers", rounded_share(rank.waiting_for_peers)},
          {"gpu_idle", rank.gpu_idle ? Json(rounded_share(*rank.gpu_idle)) : Json{}}};
}

Json json_of_slowdown(const JobModel& model, const JobProfile& profile) {
  if (!profile.slowdown) return {};
  const auto& slowdown = *profile.slowdown;
  const JobProfile since_then{.step_seconds = slowdown.step_after};
  return {{"since_seconds", seconds_of(slowdown.since)},
          {"step_seconds_before", slowdown.step_before},
          {"step_seconds_after", slowdown.step_after},
          {"grown", or_null(slowdown.grown)},
          {"bottleneck", slowdown.cause ? json_of_bottleneck(model, since_then, *slowdown.cause) : Json{}},
          {"summary", describe_slowdown(model, slowdown)}};
}

}  // namespace

Json json_of_bottleneck(const JobModel& model, const JobProfile& profile, const Bottleneck& bottleneck) {
  const auto place = bottleneck.place.value_or(Frame{});
  const auto rate = bottleneck.links.empty() ? 0 : 8 * bottleneck.links.front().bytes_per_second;
  return {{"kind", name_of(bottleneck.kind)},
          {"ranks", bottleneck.ranks},
          {"function", or_null(place.function)},
          {"file", or_null(place.file)},
          {"line", place.line == 0 ? Json{} : Json(place.line)},
          {"step_seconds_without", number_or_null(profile.step_seconds_without(bottleneck))},
          {"gain", rounded_share(bottleneck.gain)},
          {"bits_per_second", rate == 0 ? Json{} : Json(rate)},
          {"summary", describe_bottleneck(model, bottleneck)},
          {"advice", describe_remedy(profile, bottleneck)}};
}

std::string json_profile(const JobModel& model, const JobProfile& profile) {
  auto ranks = Json::array();
  for (const auto& rank : profile.ranks) ranks.push_back(json_of_rank(rank));
  auto bottlenecks = Json::array();
  for (const auto& bottleneck : profile.bottlenecks)
    bottlenecks.push_back(json_of_bottleneck(model, profile, bottleneck));
  const auto in_hours = [](Millis time) { return seconds_of(time) / 3600; };
  const auto& hours = profile.hours;
  return versioned({{"profile",
                     {{"step_seconds", number_or_null(profile.step_seconds)},
                      {"first_step_seconds", number_or_null(profile.first_step_seconds)},
                      {"samples", profile.totals.moments},
                      {"ranks", ranks},
                      {"bottlenecks", bottlenecks},
                      {"slowdown", json_of_slowdown(model, profile)},
                      {"hours",
                       {{"starting", in_hours(hours.starting)},
                        {"training", in_hours(hours.training)},
                        {"stalled", in_hours(hours.stalled)},
                        {"restarting", in_hours(hours.restarting)}}}}}});
}

}  // namespace rankwatch
