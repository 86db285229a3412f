#include "diagnostics/model/time/step_history.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostStepSpans = 360;
constexpr std::size_t kMostStepSeries = 64;
constexpr double kFewestLoopSteps = 3;
constexpr double kMostRhythmsInStep = 64;
constexpr double kRatioTolerance = 0.15;
constexpr int kStallInSteps = 5;

void join_shortest_spans(std::vector<StepSpan>& spans) {
  auto best = spans.begin();
  for (auto span = spans.begin(); span + 1 != spans.end(); ++span) {
    if (span->length + (span + 1)->length < best->length + (best + 1)->length) best = span;
  }
  *best = {(best + 1)->until, best->count + (best + 1)->count, best->length + (best + 1)->length};
  spans.erase(best + 1);
}

// Such a variable counts what the job does now and then.
bool counts_chores(const std::string& counter) {
  return contains_any(lower_case(counter.substr(0, counter.find(' '))),
                      {"save", "eval", "val", "log", "ckpt", "checkpoint", "skip"});
}

bool names_steps(const std::string& counter) {
  return contains_any(lower_case(counter.substr(0, counter.find(' '))), {"step", "update", "iter"});
}

}  // namespace

StepSpan StepSeries::whole() const {
  StepSpan whole{.until = spans.back().until};
  for (const auto& span : spans) {
    whole.count += span.count;
    whole.length += span.length;
  }
  return whole;
}

void StepHistory::add(Millis time, const Steps& event, Millis hang_timeout) {
  const std::pair key{event.counter, event.calls_per_step};
  if (event.count <= 0 || event.length <= 0ms || (series_.size() >= kMostStepSeries && !series_.contains(key))) return;
  StepSpan span{time - event.ended_ago, static_cast<double>(event.count), event.length};
  const auto from = span.until - span.length;
  began_at_ = series_.empty() ? from : std::min(began_at_, from);
  latest_ = std::max(latest_, span.until);
  auto& series = series_.try_emplace(key, StepSeries{.began_at = from}).first->second;
  const bool has_stalled = event.longest > hang_timeout && !series.spans.empty() &&
                           seconds_of(event.longest) > kStallInSteps * series.whole().step_seconds();
  if (has_stalled) {
    series.stalled += event.longest;
    last_stall_ = {from, span.until};
    span = {span.until, span.count - 1, span.length - event.longest};
  }
  if (span.count > 0 && span.length > 0ms) series.spans.push_back(span);
  if (series.spans.size() > kMostStepSpans) join_shortest_spans(series.spans);
}

bool StepHistory::was_training(Millis time) const {
  return time >= began_at_ && time <= latest_ && (time <= last_stall_.first || time >= last_stall_.second);
}

// A job may also have the rhythm of its evaluations, or have had one before it began to train.
const StepSeries* StepHistory::rhythm() const {
  const StepSeries* longest = nullptr;
  for (const auto& [key, series] : series_) {
    if (key.first.empty() && (longest == nullptr || series.whole().length > longest->whole().length)) longest = &series;
  }
  return longest;
}

std::optional<StepSeries> StepHistory::steps() const {
  std::vector<std::pair<std::string, const StepSeries*>> loops;
  for (const auto& [key, series] : series_) {
    if (!key.first.empty() && series.whole().count >= kFewestLoopSteps && !counts_chores(key.first))
      loops.emplace_back(key.first, &series);
  }
  const auto* by_calls = rhythm();
  const auto span_of = [](const StepSeries& series) { return series.spans.back().until - series.began_at; };
  Millis longest{};
  for (const auto& [name, loop] : loops) longest = std::max(longest, span_of(*loop));
  std::erase_if(loops, [&](const auto& loop) { return 2 * span_of(*loop.second) < longest; });
  // Of several loops' counters, the slowest that is named for steps is the optimizer's.
  std::stable_sort(loops.begin(), loops.end(), [](const auto& a, const auto& b) {
    const auto order = [](const auto& loop) {
      return std::pair{names_steps(loop.first), loop.second->whole().step_seconds()};
    };
    return order(a) > order(b);
  });
  if (by_calls == nullptr || 4 * span_of(*by_calls) < longest)
    return loops.empty() ? std::nullopt : std::optional{*loops.front().second};
  auto series = *by_calls;
  for (const auto& [name, loop] : loops) {
    const double ratio = loop->whole().step_seconds() / series.whole().step_seconds();
    const double multiple = std::round(ratio);
    if (multiple < 1 || multiple > kMostRhythmsInStep || std::abs(ratio / multiple - 1) > kRatioTolerance) continue;
    for (auto& span : series.spans) span.count /= multiple;
    break;
  }
  return series;
}

}  // namespace rankwatch
