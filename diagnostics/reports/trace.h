// A run's samples as a trace for Perfetto, in the JSON of the Trace Event Format. Each node is a process, and each rank
// a thread.
#pragma once

#include <deque>

#include "diagnostics/profile/job_profile.h"

namespace rankwatch {

class Trace {
 public:
  explicit Trace(const Manifest& manifest) { packages_.learn_from(manifest.command); }

  // It keeps the latest rounds that fit.
  void add(const Record& record);
  [[nodiscard]] std::string text(const JobModel& model, const JobProfile& profile) const;

 private:
  OwnPackages packages_;
  PlaceTable places_;
  std::deque<ClassifiedRound> rounds_;
  std::size_t ranks_in_rounds_ = 0;
};

}  // namespace rankwatch
