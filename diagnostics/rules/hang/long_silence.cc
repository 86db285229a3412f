// By its time stamps, a job that had printed steps printed nothing for long before it reached its time limit.
#include <algorithm>

#include "diagnostics/import/log_clock.h"
#include "diagnostics/knowledge/names.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

constexpr int kTimesTheLongestGap = 10;
constexpr int kLeastStampedSteps = 5;
constexpr Millis kTeardown = 2min;  // what is printed this long before the notice answers the scheduler's signal

// A container's clock may be in UTC while the scheduler's is not. A job that works to the end then seems to have been
// silent for a whole number of hours, or for the five and a half of India.
bool may_be_another_zone(Millis silence, Millis longest_gap) {
  const auto margin = std::max<Millis>(longest_gap, 10s);
  return silence < 14h && silence >= 1h &&
         (silence % 1h <= margin || (silence >= 330min && silence <= 330min + margin));
}

// Null if the file has no stamps, or has them up to the end.
const LastStamp* before_silence(const LogTimes& times, const Stamp& end) {
  if (!times.last) return nullptr;
  if (time_between(times.last->stamp, end) > kTeardown) return &*times.last;
  const bool is_teardown = times.before_gap && std::chrono::abs(time_between(times.after_gap, end)) <= kTeardown &&
                           times.last->steps == times.before_gap->steps;
  return is_teardown ? &*times.before_gap : nullptr;
}

}  // namespace

Findings rules::long_silence(const Situation& situation) {
  const auto& errors = situation.errors;
  const auto limit = std::find_if(errors.begin(), errors.end(), [](const StandingError& error) {
    return error.event->cause() == Cause::preempted && mentions_any(error.event->text, "words-of-a-time-limit");
  });
  if (situation.model.coverage.progress || limit == errors.end()) return {};
  const auto end = stamp_in(limit->event->text);
  if (!end) return {};
  const LastStamp* latest = nullptr;
  for (const auto& [number, file] : situation.model.output.files) {
    const auto* last = file.times ? before_silence(*file.times, *end) : nullptr;
    // Steps without a stamp may have gone on to the end.
    if (last == nullptr ? file.end.steps > 0 : last->steps_after > 0) return {};
    if (last != nullptr && (latest == nullptr || time_between(latest->stamp, last->stamp) > 0ms)) latest = last;
  }
  const auto stamped_steps = [&](const auto& entry) {
    const auto& times = entry.second.times;
    return times && times->last && times->last->steps >= kLeastStampedSteps;
  };
  const auto& files = situation.model.output.files;
  if (latest == nullptr || std::none_of(files.begin(), files.end(), stamped_steps)) return {};
  const auto silence = time_between(latest->stamp, *end);
  if (silence < std::max(kShortestSilence, kTimesTheLongestGap * latest->longest_gap) ||
      may_be_another_zone(silence, latest->longest_gap))
    return {};
  auto finding = waiting_finding(situation, Cause::hang, {});
  finding.confidence = Confidence::possible;
  finding.place = latest->line.place;
  finding.line = {latest->line.text, latest->line.place};
  finding.cites = {{.type = LogRead::kType, .line = latest->line.place}, cite_line(*limit->event)};
  finding.details = details::LongSilence{silence, latest->longest_gap};
  return {finding};
}

}  // namespace rankwatch
