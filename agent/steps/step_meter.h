// Reports the steps that rank 0 makes, on the node that has it. It reads memory files, never a rank, so it cannot
// block.
#pragma once

#include <array>
#include <functional>

#include "agent/inrank/call_log.h"
#include "agent/probes/proc/job_processes.h"
#include "agent/steps/call_rhythm.h"
#include "agent/steps/loop_pace.h"
#include "common/base/event_loop.h"
#include "common/base/unique_fd.h"
#include "common/records/records.h"

namespace rankwatch {

class StepMeter {
 public:
  StepMeter(EventLoop& loop, std::function<LocalJob()> job, std::function<void(Event)> on_event)
      : loop_{loop}, job_{std::move(job)}, on_event_{std::move(on_event)} {}

  // Opens the log of calls that a process holds under that descriptor.
  void adopt(Pid pid, int descriptor);
  void add(const std::vector<LoopCounter>& counters);
  // Reports the steps that it has held back.
  void flush();

 private:
  struct Source {
    std::uint64_t read = 0;
    CallRhythm rhythm;
  };

  void choose_process();
  void read_calls();
  void report(bool is_due);

  EventLoop& loop_;
  std::function<LocalJob()> job_;
  std::function<void(Event)> on_event_;
  std::map<Pid, UniqueFd> logs_;
  Pid chosen_ = 0;
  std::array<Source, kCallSources> sources_;
  std::optional<Millis> first_reported_at_;
  Millis reported_at_{};
  LoopPace loops_;
  Subscription ticks_;
};

}  // namespace rankwatch
