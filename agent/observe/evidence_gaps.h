// Tells the user, as a job starts to use its GPUs, which records of its calls will be missing, and why.
#pragma once

#include <functional>
#include <set>

#include "agent/core/fail_soft.h"
#include "agent/observe/inrank_link.h"

namespace rankwatch {

class EvidenceGaps {
 public:
  EvidenceGaps(FailSoft& fail_soft, InrankLink& inrank, std::function<LocalJob()> job,
               std::function<void(Event)> on_event)
      : fail_soft_{fail_soft}, inrank_{inrank}, job_{std::move(job)}, on_event_{std::move(on_event)} {}

  // Call it with each reading of the counters. It looks ever more rarely, and not after the first minutes on a GPU.
  void check(const Counters& counters);

 private:
  void look_at(Rank rank, const RecorderReader::Recorders& recorders);

  FailSoft& fail_soft_;
  InrankLink& inrank_;
  std::function<LocalJob()> job_;
  std::function<void(Event)> on_event_;
  std::optional<Millis> on_gpu_since_;
  Millis next_age_{};
  bool is_looking_ = false;
  std::set<std::string> told_;
};

}  // namespace rankwatch
