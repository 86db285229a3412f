// The job's steps over its whole run, in bounded space.
#pragma once

#include <map>
#include <optional>

#include "common/records/steps.h"

namespace rankwatch {

// Steps that followed each other.
struct StepSpan {
  Millis until{};
  double count = 0;
  Millis length{};

  [[nodiscard]] double step_seconds() const { return seconds_of(length) / count; }
};

struct StepSeries {
  [[nodiscard]] StepSpan whole() const;

  std::vector<StepSpan> spans;  // oldest first, and never empty
  Millis began_at{};
  Millis stalled{};  // in steps that took longer than the hang time-out, which `spans` leave out
};

class StepHistory {
 public:
  void add(Millis time, const Steps& event, Millis hang_timeout);

  // The steps by the rhythm of the collectives, unless the program's own loop says that several of those make one step.
  // Without a rhythm, by that loop. Nothing if no steps can be told.
  [[nodiscard]] std::optional<StepSeries> steps() const;
  [[nodiscard]] bool empty() const { return series_.empty(); }
  // By any count of steps. A time of training is after the first and up to the last, and in no stall.
  [[nodiscard]] Millis began_at() const { return began_at_; }
  [[nodiscard]] Millis latest() const { return latest_; }
  [[nodiscard]] bool was_training(Millis time) const;

 private:
  [[nodiscard]] const StepSeries* rhythm() const;

  std::map<std::pair<std::string, int>, StepSeries> series_;  // by counter, and by calls in a step
  Millis began_at_{};
  Millis latest_{};
  std::pair<Millis, Millis> last_stall_;
};

}  // namespace rankwatch
