// Finds a job's steps in one rank's calls of a communication library. A step is the shortest run of calls that repeats.
//
// Calls with very little data are left out, since programs also make those now and then, as for a logged loss.
#pragma once

#include <deque>
#include <optional>
#include <span>

#include "common/records/steps.h"

namespace rankwatch {

class CallRhythm {
 public:
  struct Call {
    Millis time{};
    unsigned kind = 0;
    unsigned elements = 0;
  };

  // `missed` calls came before these, and were overwritten before they could be read.
  void add(std::span<const Call> calls, std::uint64_t missed);
  // The steps that have ended since the last call of this.
  std::optional<Steps> take(Millis now);
  // Whether there are such steps, and the next is long overdue.
  [[nodiscard]] bool has_paused(Millis now) const;

 private:
  struct Period {
    int calls = 0;
    unsigned fewest_elements = 0;  // of a call that counts
    std::size_t first = 0;         // the index of the call from which they repeat
    bool fills_window = false;
  };

  [[nodiscard]] std::optional<Period> period_in(Millis window, bool with_sizes) const;
  [[nodiscard]] std::optional<Period> find_period(bool with_sizes) const;
  void count(const Call& call);

  std::deque<Call> calls_;
  std::optional<Period> period_;
  bool sizes_repeat_ = false;
  Millis estimated_at_{};
  std::optional<Millis> step_began_at_;
  int calls_in_step_ = 0;
  Steps steps_;
};

}  // namespace rankwatch
