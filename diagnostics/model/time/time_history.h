// How the ranks have spent their time while the job trained, in a bounded number of spans.
//
// A round of samples waits until the steps around it are known, so that the start-up and stalls can be left out.
#pragma once

#include <deque>

#include "diagnostics/model/time/step_history.h"
#include "diagnostics/model/time/time_totals.h"

namespace rankwatch {

class TimeHistory {
 public:
  void add(ClassifiedRound round, const StepHistory& steps);
  // Call it when there are new steps.
  void catch_up(const StepHistory& steps);

  // Oldest first, with what is known of the rounds that wait. For a job without steps they have all its rounds.
  [[nodiscard]] std::vector<TimeTotals> spans(const StepHistory& steps) const;

  PlaceTable places;

 private:
  [[nodiscard]] TimeTotals totals_of(const ClassifiedRound& round, Millis last_time, const StepHistory& steps) const;
  void take_oldest(const StepHistory& steps);

  std::vector<TimeTotals> spans_;
  std::deque<ClassifiedRound> waiting_;
  Millis last_time_{};  // of the last round that was taken
  bool knows_steps_ = false;
};

}  // namespace rankwatch
