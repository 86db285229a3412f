#include "diagnostics/profile/job_profile.h"

#include <algorithm>
#include <span>

namespace rankwatch {
namespace {

constexpr double kSlowerStep = 1.2;
constexpr std::size_t kFewestSpansOfPace = 3;

std::vector<RankProfile> rank_profiles_of(const TimeTotals& totals) {
  const double input_gain = gain_without(totals, Phase::input);
  const double storage_gain = gain_without(totals, Phase::storage);
  const double gc_gain = gain_without(totals, Phase::gc);
  std::vector<RankProfile> ranks;
  for (const auto& entry : totals.ranks) {
    const auto& own = entry.second;
    const double together = std::min(totals.all_waiting / totals.seconds, own.waiting_share());
    auto& rank =
        ranks.emplace_back(RankProfile{.rank = entry.first, .waiting_for_peers = own.waiting_share() - together});
    double left = rank.waiting_for_peers;
    const auto with_peers = [&](Phase phase, double gain) {
      const double charged = std::clamp(gain - own.share(phase), 0.0, left);
      left -= charged;
      return own.share(phase) + charged;
    };
    rank.shares = {.input = with_peers(Phase::input, input_gain),
                   .communication = together,
                   .storage = with_peers(Phase::storage, storage_gain),
                   .other = with_peers(Phase::gc, gc_gain)};
    rank.shares.compute = own.share(Phase::compute) + left;
    if (own.gpu_seen > 0) rank.gpu_idle = own.gpu_idle / own.gpu_seen;
  }
  return ranks;
}

TimeShares mean_shares_of(const std::vector<RankProfile>& ranks) {
  TimeShares mean;
  for (const auto part : {&TimeShares::compute, &TimeShares::input, &TimeShares::communication, &TimeShares::storage,
                          &TimeShares::other}) {
    for (const auto& rank : ranks) mean.*part += rank.shares.*part / static_cast<double>(ranks.size());
  }
  return mean;
}

// A checkpoint or an evaluation in one of the spans does not move their median.
double median_step_of(std::span<const StepSpan> spans) {
  std::vector<double> steps;
  steps.reserve(spans.size());
  for (const auto& span : spans) steps.push_back(span.step_seconds());
  std::sort(steps.begin(), steps.end());
  return steps[(steps.size() - 1) / 2];
}

std::size_t spans_of_pace(const StepSeries& steps) {
  return std::clamp<std::size_t>(steps.spans.size() / 4, kFewestSpansOfPace, 9);
}

std::optional<Slowdown> find_slowdown(const JobModel& model, const JobProfile& profile) {
  const std::span<const StepSpan> spans{profile.steps->spans};
  const auto count = spans_of_pace(*profile.steps);
  if (spans.size() < 2 * count) return std::nullopt;
  Slowdown slowdown{.step_before = median_step_of(spans.first(count)), .step_after = median_step_of(spans.last(count))};
  if (slowdown.step_after < kSlowerStep * slowdown.step_before) return std::nullopt;
  // It began where most spans from then on are nearer to the slower step.
  const double between = slowdown.step_before + (slowdown.step_after - slowdown.step_before) / 3;
  int lead = 0;
  int best = 0;
  for (auto span = spans.rbegin(); span != spans.rend(); ++span) {
    lead += span->step_seconds() > between ? 1 : -1;
    if (lead > best) slowdown.since = span->until - span->length;
    best = std::max(best, lead);
  }
  TimeTotals before;
  TimeTotals after;
  for (const auto& span : profile.spans) (span.from + span.until < 2 * slowdown.since ? before : after).add(span);
  if (before.moments == 0 || after.moments == 0) return slowdown;
  slowdown.grown = part_that_grew(mean_shares_of(rank_profiles_of(before)), slowdown.step_before,
                                  mean_shares_of(rank_profiles_of(after)), slowdown.step_after);
  if (const auto causes = find_bottlenecks(model, after); !causes.empty()) slowdown.cause = causes.front();
  return slowdown;
}

// The start-up of a restarted attempt counts as restarting.
RunHours hours_of(const JobModel& model, const std::optional<StepSeries>& steps) {
  RunHours hours;
  const auto attempts = model.past_attempts();
  for (const auto& attempt : attempts) {
    const auto starting = attempt.starting.value_or(0ms);
    const auto training = attempt.training.value_or(std::max(attempt.length - attempt.lost, 0ms));
    const auto rest = std::max(attempt.length - starting - training, 0ms);
    (&attempt == &attempts.front() ? hours.starting : hours.restarting) += starting;
    hours.training += training;
    (is_one_of(attempt.cause, {"hang", "collective-mismatch", "node-lost"}) ? hours.stalled : hours.restarting) += rest;
  }
  const auto began = steps ? steps->began_at : std::max(launch_time(model.run), model.commands.attempt_began_at);
  (attempts.empty() ? hours.starting : hours.restarting) += std::max(began - model.commands.attempt_began_at, 0ms);
  const auto stall = model.run.is_over() ? model.stalls.at_end : find_stall(model);
  const auto stalled_since =
      stall && stall->is_hang() ? std::max({stall->since, began, model.steps.latest()}) : model.run.now;
  const auto within = steps ? steps->stalled : 0ms;
  hours.training += std::max(stalled_since - began - within, 0ms);
  hours.stalled += within + std::max(model.run.now - stalled_since, 0ms);
  return hours;
}

}  // namespace

std::string part_that_grew(const TimeShares& before, double step_before, const TimeShares& after, double step_after) {
  std::pair<double, std::string> most;
  const auto earlier = before.named();
  auto old = earlier.begin();
  for (const auto& [name, share] : after.named()) {
    const double growth = share * step_after - (old++)->second * step_before;
    if (growth > most.first) most = {growth, name};
  }
  return most.second;
}

JobProfile profile_of(const JobModel& model) {
  JobProfile profile{.steps = model.steps.steps(), .spans = model.time.spans(model.steps)};
  for (const auto& span : profile.spans) profile.totals.add(span);
  profile.ranks = rank_profiles_of(profile.totals);
  profile.mean_shares = mean_shares_of(profile.ranks);
  profile.hours = hours_of(model, profile.steps);
  // Without steps, the samples may be of a start-up that does not recur.
  const bool has_moved = profile.steps || !model.profiles.rounds.empty() || model.layout.world_size() == 1;
  if (has_moved) profile.bottlenecks = find_bottlenecks(model, profile.totals);
  if (!profile.steps) return profile;
  const std::span<const StepSpan> spans{profile.steps->spans};
  profile.step_seconds = profile.steps->whole().step_seconds();
  profile.first_step_seconds = median_step_of(spans.first(std::min(spans.size(), spans_of_pace(*profile.steps))));
  profile.slowdown = find_slowdown(model, profile);
  return profile;
}

}  // namespace rankwatch
