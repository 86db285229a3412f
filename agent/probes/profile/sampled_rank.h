// Takes the samples of one rank for a profile: of its main thread, and of the helpers that this waits for.
#pragma once

#include "agent/probes/capture.h"
#include "agent/probes/python/loop_counters.h"
#include "agent/probes/python/python_stack.h"

namespace rankwatch {

class SampledRank {
 public:
  // The main thread is that of the rank's Python process, else of its last. Both arguments must outlive this.
  SampledRank(const RankCapture& rank, const ProgramAccess& access, Binaries& binaries);

  void take_sample();
  // Its Python code has ended, or its process has.
  [[nodiscard]] bool has_ended() const { return missing_samples_ >= 2; }
  [[nodiscard]] Pid pid() const { return pid_; }
  [[nodiscard]] RankStacks result() const;

 private:
  // Each different sample once, with its count.
  struct Samples {
    int add(ProfileSample sample);

    std::vector<ProfileSample> list;
    std::map<Fingerprint, int> places;
  };
  struct Helper {
    const ProcessCapture* process = nullptr;
    PythonReader python;
    std::vector<int> tids;
  };

  void find_helpers();
  void sample_helpers();

  const RankCapture& rank_;
  Binaries& binaries_;
  const ProcessCapture* process_ = nullptr;
  Pid pid_ = 0;
  int inner_pid_ = 0;
  std::optional<PythonReader> python_;
  std::optional<Address> activity_;
  std::optional<LoopCounterFinder> loops_;
  std::optional<std::vector<Helper>> helpers_;
  UniqueFd wchan_;
  Millis queued_before_{};
  Samples samples_;
  Samples helper_samples_;
  std::vector<int> slots_;
  int waits_for_helpers_ = 0;
  int missing_samples_ = 0;
  bool had_frames_ = false;
  bool has_transfers_ = false;
};

}  // namespace rankwatch
