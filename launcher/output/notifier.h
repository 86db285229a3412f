// Runs the user's --notify command for each new verdict, one at a time.
#pragma once

#include <deque>
#include <string>

#include "common/base/bounded_command.h"
#include "launcher/launch/job.h"

namespace rankwatch {

class Notifier {
 public:
  Notifier(EventLoop& loop, Children& children, const Job& job, std::function<void(const std::string&)> on_failure)
      : loop_{loop}, runner_{loop, children}, job_{job}, on_failure_{std::move(on_failure)} {}

  // The command gets the report with a member `run`, which says which job it is of.
  void send(const std::string& report);
  void when_done(Callback on_done);

 private:
  void go_on();
  void await_background(Millis deadline);

  EventLoop& loop_;
  BoundedCommand runner_;
  const Job& job_;
  std::function<void(const std::string&)> on_failure_;
  std::deque<std::string> reports_;
  Callback on_done_;
  Subscription next_look_;
};

}  // namespace rankwatch
