// The ranks that `attach` watches. Another launcher started them, so they are never signalled, and since they are not
// our children, their ends are found by polling /proc.
#pragma once

#include <functional>
#include <vector>

#include "agent/probes/proc/job_processes.h"
#include "common/base/event_loop.h"
#include "common/records/foreign_process.h"
#include "common/records/records.h"

namespace rankwatch {

class AttachedRanks {
 public:
  AttachedRanks(EventLoop& loop, std::function<void(Event)> on_event) : loop_{loop}, on_event_{std::move(on_event)} {}

  // Reports RankStarted for each process now, and RankGone when it has ended.
  void watch(const std::vector<ForeignProcess>& processes);

  [[nodiscard]] bool is_watching() const { return polling_ != nullptr; }
  [[nodiscard]] const std::vector<RankRoot>& running() const { return running_; }

 private:
  void drop_ended();

  EventLoop& loop_;
  std::function<void(Event)> on_event_;
  std::vector<RankRoot> running_;
  Subscription polling_;
};

}  // namespace rankwatch
