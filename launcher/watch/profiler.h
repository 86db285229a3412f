// Takes profiles of looks at a job that moves: often at first, then ever more rarely.
#pragma once

#include "launcher/members/fleet.h"
#include "launcher/watch/journal.h"

namespace rankwatch {

class Profiler {
 public:
  Profiler(EventLoop& loop, Fleet& fleet, Journal& journal)
      : fleet_{fleet}, journal_{journal}, ticks_{loop.every(500ms, [this] { tick(); })} {}

  void on(Node node, const Profiles& profiles);

 private:
  void tick();

  Fleet& fleet_;
  Journal& journal_;
  std::set<Node> awaited_;
  ProfileSummary round_;
  std::optional<StackTabler> tabler_;
  Millis ended_at_{};
  Subscription ticks_;
};

}  // namespace rankwatch
