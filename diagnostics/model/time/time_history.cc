#include "diagnostics/model/time/time_history.h"

#include <algorithm>

namespace rankwatch {
namespace {

constexpr std::size_t kMostTimeSpans = 40;
constexpr std::size_t kMostWaitingRounds = 6;

}  // namespace

TimeTotals TimeHistory::totals_of(const ClassifiedRound& round, Millis last_time, const StepHistory& steps) const {
  const auto stands_for = std::max(round.time - std::max(last_time, steps.began_at()), kProfileLength);
  TimeTotals totals;
  totals.add(round, places, seconds_of(stands_for),
             [&](Millis time) { return steps.empty() || steps.was_training(time); });
  return totals;
}

void TimeHistory::take_oldest(const StepHistory& steps) {
  auto totals = totals_of(waiting_.front(), last_time_, steps);
  last_time_ = waiting_.front().time;
  waiting_.pop_front();
  if (totals.moments > 0) spans_.push_back(std::move(totals));
  if (spans_.size() <= kMostTimeSpans) return;
  auto best = spans_.begin();
  for (auto span = spans_.begin(); span + 1 != spans_.end(); ++span) {
    if (span->seconds + (span + 1)->seconds < best->seconds + (best + 1)->seconds) best = span;
  }
  best->add(*(best + 1));
  spans_.erase(best + 1);
}

void TimeHistory::add(ClassifiedRound round, const StepHistory& steps) {
  if (round.ranks.empty()) return;
  waiting_.push_back(std::move(round));
  catch_up(steps);
  if (waiting_.size() <= kMostWaitingRounds) return;
  // A round stands for the time since the one before, so in a long pause some can be left out.
  steps.empty() ? take_oldest(steps) : static_cast<void>(waiting_.erase(waiting_.begin() + kMostWaitingRounds / 2));
}

void TimeHistory::catch_up(const StepHistory& steps) {
  if (steps.empty()) return;
  if (!std::exchange(knows_steps_, true))
    std::erase_if(spans_, [&](const TimeTotals& span) { return span.from < steps.began_at(); });
  while (!waiting_.empty() && waiting_.front().time <= steps.latest()) take_oldest(steps);
}

std::vector<TimeTotals> TimeHistory::spans(const StepHistory& steps) const {
  auto all = spans_;
  auto last_time = last_time_;
  for (const auto& round : waiting_) {
    if (auto totals = totals_of(round, std::exchange(last_time, round.time), steps); totals.moments > 0)
      all.push_back(std::move(totals));
  }
  return all;
}

}  // namespace rankwatch
