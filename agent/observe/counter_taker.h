// Asks the sampler process for the ranks' counters at an interval, and replaces it if it dies or hangs.
#pragma once

#include "agent/observe/probe_process.h"
#include "agent/probes/proc/job_processes.h"
#include "common/records/records.h"

namespace rankwatch {

class CounterTaker {
 public:
  CounterTaker(EventLoop& loop, Children& children, const std::string& bundle, std::function<LocalJob()> job,
               std::function<void(Event)> on_event);

  void start(Millis interval);
  void stop();
  // The next sample has all connections as opened.
  void forget_connections();

 private:
  void ask();
  void give_up(const std::string& why);

  EventLoop& loop_;
  ProbeProcess probe_;
  std::function<LocalJob()> job_;
  std::function<void(Event)> on_event_;
  std::optional<Millis> asked_at_;
  bool warned_ = false;
  Subscription ticks_;
};

}  // namespace rankwatch
