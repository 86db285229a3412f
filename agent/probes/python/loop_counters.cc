#include "agent/probes/python/loop_counters.h"

#include "common/records/code_origin.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostCounters = 16;
constexpr std::size_t kOutermostFrames = 24;

// These are the names in the loops of the Hugging Face Trainer, Lightning, Megatron and Keras.
bool counts_steps_in_library(std::string_view name) {
  return is_one_of(name, {"step", "global_step", "batch_idx", "iteration"});
}

bool may_count_steps(std::string_view name) {
  const auto lower = lower_case(name);
  if (contains_any(lower, {"micro", "epoch", "accum", "inner"})) return false;
  return is_one_of(lower, {"_", "i", "it", "itr", "idx", "index", "n", "k", "t", "s", "count", "batch"}) ||
         contains_any(lower, {"step", "iter", "batch_i", "batch_n", "batches", "round", "update"});
}

}  // namespace

void LoopCounterFinder::add(Millis time, const PlacedFrames& stack) {
  ++samples_;
  const auto count = stack.frames.size();
  for (auto depth = count - std::min(count, kOutermostFrames); depth < count; ++depth) {
    const auto& frame = stack.frames[depth];
    const bool is_own = is_own_python_file(frame.file, own_packages_);
    const auto is_wanted = is_own ? may_count_steps : counts_steps_in_library;
    const auto& place = stack.places[depth];
    for (const auto& [name, object] : is_own&& frame.function == "<module>" ? names_.globals_of(place, is_wanted)
                                                                            : names_.locals_of(place, is_wanted)) {
      const auto value = objects_.small_integer(object);
      if (!value) continue;
      auto& readings = readings_[name + " in " + frame.function];
      if (readings.count > 0 && readings.last.time == time) continue;  // the function has called itself
      if (readings.count++ == 0 || readings.last.value != *value) readings.changes.push_back({time, *value});
      readings.last = {time, *value};
    }
  }
}

std::vector<LoopCounter> LoopCounterFinder::counters() const {
  std::vector<LoopCounter> counters;
  for (const auto& [name, readings] : readings_) {
    if (2 * readings.count <= samples_ || counters.size() == kMostCounters) continue;
    counters.emplace_back(LoopCounter{name, readings.changes}).readings.push_back(readings.last);
  }
  return counters;
}

}  // namespace rankwatch
