// Ends every process of the job, in steps on the event loop, so that output keeps flowing meanwhile.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "agent/ranks/sweep.h"
#include "common/base/event_loop.h"
#include "common/records/records.h"

namespace rankwatch {

class Teardown {
 public:
  // There is one warning for each process that SIGKILL did not end.
  using OnEnded = std::function<void(const std::vector<Warning>&)>;

  Teardown(EventLoop& loop, Sweep::Finder find, OnEnded on_ended)
      : loop_{loop}, find_{std::move(find)}, on_ended_{std::move(on_ended)} {}

  // SIGTERM comes after `delay`, and SIGKILL `grace` later. If no process is left, this calls back before it returns.
  void start(Millis grace, Millis delay);
  void shorten_grace(Millis grace);

 private:
  void step();

  EventLoop& loop_;
  Sweep::Finder find_;
  OnEnded on_ended_;
  std::optional<Sweep> sweep_;
  Subscription steps_;
};

}  // namespace rankwatch
