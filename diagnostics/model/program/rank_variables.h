// One rank's variables, from a snapshot or from the error that ended it.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

class RankVariables {
 public:
  // The snapshot may be null. It is used where the rank was still in the user's code when it was taken.
  RankVariables(const JobModel& model, const Snapshot* snapshot, Rank rank);

  // The frames of the thread that blocks the rank, and of those that wait for it, innermost first.
  [[nodiscard]] std::vector<FrameVariables> on_blocking_path() const;
  // In the first frame of that function, of any thread. Null if there is no such variable.
  [[nodiscard]] const std::string* value_of(const FrameVariables& function, const std::string& name) const;
  // The first variable of one of these names in any frame, or null.
  [[nodiscard]] const Variable* first_named(Words names) const;

 private:
  const RankStacks* stacks_ = nullptr;  // null for an error's frames
  const std::vector<FrameVariables>* frames_ = nullptr;
  const std::vector<FrameVariables>* changes_ = nullptr;  // to `frames_`, where those are another rank's
};

}  // namespace rankwatch
