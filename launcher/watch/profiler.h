// Takes profiles of a job: often when it begins to train, then ever more rarely.
#pragma once

#include "common/base/event_loop.h"
#include "launcher/members/members.h"
#include "launcher/watch/journal.h"

namespace rankwatch {

class Profiler {
 public:
  Profiler(EventLoop& loop, Members& fleet, Journal& journal)
      : fleet_{fleet}, journal_{journal}, ticks_{loop.every(500ms, [this] { tick(); })} {}

  void on(Node node, const Profiles& profiles);

 private:
  void tick();

  Members& fleet_;
  Journal& journal_;
  std::set<Node> awaited_;
  ProfileSummary round_;
  std::optional<StackTabler> tabler_;
  Millis asked_at_{};
  Millis ended_at_{};
  Subscription ticks_;
};

}  // namespace rankwatch
