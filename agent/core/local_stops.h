// Watches for the reasons to stop that arise on the node itself: a signal, Slurm's eviction, or the keeper's death.
#pragma once

#include <functional>
#include <string>

#include "common/base/event_loop.h"
#include "common/wire/messages.h"

namespace rankwatch {

class LocalStops {
 public:
  struct Handlers {
    std::function<void(int signal)> on_signal;  // outside Slurm
    Callback on_eviction;                       // at most once
    Callback on_keeper_died;
  };

  // This blocks SIGTERM and SIGINT, so construct it before any thread starts. `lifeline` is as for run_agent.
  LocalStops(EventLoop& loop, const Bootstrap& bootstrap, int lifeline, Handlers handlers);

 private:
  void on_signal(int signal);

  Handlers handlers_;
  bool is_under_slurm_;
  bool is_evicted_ = false;
  Subscription signals_;
  Subscription lifeline_;
};

}  // namespace rankwatch
