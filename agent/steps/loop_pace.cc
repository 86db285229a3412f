#include "agent/steps/loop_pace.h"

#include <algorithm>
#include <utility>

namespace rankwatch {
namespace {

constexpr std::size_t kMostKnownCounters = 256;
// A counter starts anew with each epoch. One that does so more often than this is of an inner loop.
constexpr int kFewestRisesPerFall = 6;

}  // namespace

std::optional<Steps> LoopPace::add(const LoopCounter& counter, Millis now) {
  if (counters_.size() >= kMostKnownCounters && !counters_.contains(counter.name)) return std::nullopt;
  auto& history = counters_[counter.name];
  // It may have started anew between two profiles too, and have passed its old value. A slow one cannot have.
  const bool is_fast = counter.readings.size() > 3;
  if (history.falls > 0 && is_fast) history = {.rises = history.rises, .falls = history.falls};
  Steps steps{.counter = counter.name};
  for (const auto& reading : counter.readings) {
    const auto last = std::exchange(history.last, reading);
    if (!last || reading.value == last->value) continue;
    const auto rose_at = std::exchange(history.rose_at, reading.time);
    ++(reading.value > last->value ? history.rises : history.falls);
    if (reading.value < last->value || !rose_at) continue;
    steps.count += reading.value - last->value;
    steps.length += reading.time - *rose_at;
    steps.longest = std::max(steps.longest, (reading.value == last->value + 1 ? reading : *last).time - *rose_at);
    steps.ended_ago = now - reading.time;
  }
  const bool is_outer_loop = history.rises >= kFewestRisesPerFall * history.falls;
  return steps.count > 0 && is_outer_loop ? std::optional{steps} : std::nullopt;
}

}  // namespace rankwatch
