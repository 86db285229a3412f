#include "agent/steps/call_rhythm.h"

#include <algorithm>
#include <map>
#include <utility>

#include "agent/inrank/call_log.h"

namespace rankwatch {
namespace {

constexpr Millis kShortestWindow = 20s;
constexpr Millis kLongestWindow = 30min;
constexpr Millis kShortestRhythm = 1s;
constexpr Millis kEstimateInterval = 10s;
constexpr Millis kTimeForSizesToRepeat = 15s;
constexpr std::size_t kFewestRepeats = 3;
constexpr unsigned kSmallShare = 64;
constexpr unsigned kFewElements = 4;

using CallIterator = std::deque<CallRhythm::Call>::const_iterator;

// A call counts if it is not tiny beside the recurring one that carries most data.
unsigned fewest_elements_in(const CallIterator& begin, const CallIterator& end) {
  std::map<unsigned, std::uint64_t> counts;
  for (auto call = begin; call != end; ++call) ++counts[call->elements];
  std::pair<std::uint64_t, unsigned> most;
  for (const auto& [elements, count] : counts) {
    if (count >= kFewestRepeats) most = std::max(most, {count * elements, elements});
  }
  const auto usual = most.second;
  return usual > kFewElements ? std::max(usual / kSmallShare, kFewElements + 1) : std::min(usual, 1U);
}

// The longest start of the sequence that repeats often enough, and its period, by Knuth, Morris and Pratt's function.
std::pair<std::size_t, std::size_t> longest_repetition(const std::vector<std::uint64_t>& sequence) {
  std::vector<std::size_t> borders(sequence.size());
  std::pair<std::size_t, std::size_t> found;
  for (std::size_t end = 1; end < sequence.size(); ++end) {
    auto border = borders[end - 1];
    while (border > 0 && sequence[end] != sequence[border]) border = borders[border - 1];
    borders[end] = border + (sequence[end] == sequence[border] ? 1 : 0);
    const auto period = end + 1 - borders[end];
    if (end + 1 > kFewestRepeats * period) found = {end + 1, period};
  }
  return found;
}

}  // namespace

std::optional<CallRhythm::Period> CallRhythm::period_in(Millis window, bool with_sizes) const {
  const auto begin = std::partition_point(calls_.begin(), calls_.end(),
                                          [&](const Call& call) { return call.time < calls_.back().time - window; });
  const auto fewest = fewest_elements_in(begin, calls_.end());
  std::vector<std::size_t> indices;  // the latest first
  std::vector<std::uint64_t> sequence;
  for (auto call = calls_.end(); call != begin;) {
    if ((--call)->elements < fewest) continue;
    indices.push_back(call - calls_.begin());
    sequence.push_back(std::uint64_t{call->kind} << 32U | (with_sizes ? call->elements : 0));
  }
  const auto [length, period] = longest_repetition(sequence);
  if (length == 0) return std::nullopt;
  const auto lasted = calls_[indices.front()].time - calls_[indices[length - 1]].time;
  const bool fills_log = 2 * length > kLoggedCalls;
  if (lasted < kShortestRhythm && !fills_log) return std::nullopt;
  return Period{.calls = static_cast<int>(period),
                .fewest_elements = fewest,
                .first = indices[length - 1],
                .fills_window = 3 * length >= 2 * sequence.size() && (3 * lasted >= 2 * window || fills_log)};
}

// The equal layers of a model repeat within one step, but only a whole step repeats for most of a window. The shortest
// such window holds, since a longer one may show the rhythm of the evaluations.
std::optional<CallRhythm::Period> CallRhythm::find_period(bool with_sizes) const {
  std::optional<Period> longest;
  for (auto window = kShortestWindow; window <= kLongestWindow; window *= 4) {
    const auto period = period_in(window, with_sizes);
    if (period && period->fills_window) return period;
    if (period) longest = period;
    if (calls_.back().time - window < calls_.front().time) break;
  }
  return longest;
}

void CallRhythm::count(const Call& call) {
  if (call.elements < period_->fewest_elements || (step_began_at_ && ++calls_in_step_ < period_->calls)) return;
  calls_in_step_ = 0;
  if (const auto began = std::exchange(step_began_at_, call.time)) {
    ++steps_.count;
    steps_.length += call.time - *began;
    steps_.longest = std::max(steps_.longest, call.time - *began);
  }
}

void CallRhythm::add(std::span<const Call> calls, std::uint64_t missed) {
  if (calls.empty()) return;
  if (missed > 0) calls_.clear();
  if (missed > 0 && step_began_at_) {
    const auto counts = [this](const Call& call) { return call.elements >= period_->fewest_elements; };
    const auto counted = missed * std::count_if(calls.begin(), calls.end(), counts) / calls.size();
    steps_.count += static_cast<std::int64_t>((counted + std::exchange(calls_in_step_, 0)) / period_->calls);
    steps_.length += calls.front().time - std::exchange(*step_began_at_, calls.front().time);
  }
  calls_.insert(calls_.end(), calls.begin(), calls.end());
  while (calls_.size() > std::max<std::size_t>(kLoggedCalls, calls.size())) calls_.pop_front();
  auto first = calls_.size() - calls.size();
  const auto now = calls_.back().time;
  if (!period_ || !period_->fills_window || now - estimated_at_ >= kEstimateInterval) {
    estimated_at_ = now;
    auto found = find_period(true);
    sizes_repeat_ |= found.has_value();
    // With sequences of varying length, only the operations repeat.
    if (!sizes_repeat_ && now - calls_.front().time >= kTimeForSizesToRepeat) found = find_period(false);
    // A step that is longer than the known one, and of which that is a part, replaces it sooner.
    const bool is_better = found && period_ && !period_->fills_window && found->calls > period_->calls;
    if (found && (!period_ || found->fills_window || is_better)) {
      if (!period_) first = found->first;
      if (period_ && found->calls != period_->calls) {
        steps_ = {};
        step_began_at_.reset();
      }
      period_ = found;
    }
  }
  for (; period_ && first < calls_.size(); ++first) count(calls_[first]);
}

std::optional<Steps> CallRhythm::take(Millis now) {
  if (steps_.count == 0) return std::nullopt;
  steps_.calls_per_step = period_->calls;
  steps_.ended_ago = std::max(now - *step_began_at_, 0ms);
  return std::exchange(steps_, {});
}

bool CallRhythm::has_paused(Millis now) const {
  return steps_.count > 0 && now - *step_began_at_ > std::max<Millis>(5 * steps_.length / steps_.count, 2s);
}

}  // namespace rankwatch
