// Remembers how the job stood just before it began to end.
//
// Whatever ends a hung job also wakes it: a time-out unwinds the waiting ranks, and a signal runs their handlers. The
// stall is gone by the time that the ranks have ended, so it is noted at the first sign of the end.
#pragma once

#include "diagnostics/model/stall.h"

namespace rankwatch {

class StallHistory {
 public:
  // Call it with each record before that is folded, until the run is over.
  void before(const JobModel& model, const Record& record);

  // A rank of the hung job has just printed an uncaught error or begun to die, and the job has not worked since.
  [[nodiscard]] bool is_hang_ending(const JobModel& model) const;

  std::optional<Stall> at_end;      // at the first error, signal or exit that led to the end
  std::optional<Stall> at_timeout;  // at the first time-out that the job has not outlived

 private:
  void note_ending(const JobModel& model, Millis holds_for);
  void note_timeout(const JobModel& model, Rank rank);
  void note_long_stall(const JobModel& model);

  std::optional<Stall> last_long_;  // a rank may clean up for a while before it prints its time-out
  std::optional<Millis> ending_time_;
  Millis ending_holds_for_{};
  std::optional<Millis> timeout_time_;
  std::int64_t last_round_ = 0;
};

}  // namespace rankwatch
