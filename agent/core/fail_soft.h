// Turns the agent's own failures while it observes into warnings. They may cost evidence, but never the job.
//
// A job can cause them and still be healthy: one that fills `ulimit -u` or pids.max leaves the agent no thread.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "common/base/event_loop.h"
#include "common/records/records.h"

namespace rankwatch {

// A `task` is the subject of the warning, such as "reading the ranks' stacks".
class FailSoft {
 public:
  using OnFailure = std::function<void(const std::string& why)>;

  FailSoft(EventLoop& loop, std::function<void(Event)> on_event) : loop_{loop}, on_event_{std::move(on_event)} {}

  // Runs `work` on a new thread, and then the callback that it returns on the loop. If no thread can be started, or
  // `work` throws, a warning is sent and `on_failure` runs on the loop instead. Neither runs before this returns.
  void in_background(const std::string& task, std::function<Callback()> work, const OnFailure& on_failure = {});

  // Sends each warning only once, since a task that fails tends to fail at every try.
  void warn(const std::string& task, const std::string& why);

 private:
  EventLoop& loop_;
  std::function<void(Event)> on_event_;
  std::set<std::string> warnings_;
};

}  // namespace rankwatch
