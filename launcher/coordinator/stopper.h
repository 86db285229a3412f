// Ends a job: it records why, takes the stacks of a job that stands still, signals the ranks, and sends the agents
// away.
#pragma once

#include "launcher/launch/launch.h"
#include "launcher/members/fleet.h"
#include "launcher/watch/snapshots.h"

namespace rankwatch {

class Stopper {
 public:
  // `on_gone` is called once, when the agents have left.
  Stopper(Journal& journal, Fleet& fleet, Launch& launch, Snapshots& snapshots, Callback on_gone)
      : journal_{journal}, fleet_{fleet}, launch_{launch}, snapshots_{snapshots}, on_gone_{std::move(on_gone)} {}

  // Only the first reason counts.
  void stop(const Stopping& why);
  // For a job that an earlier coordinator had begun to stop.
  void carry_on(StopCause cause);
  // Shortens the ranks' grace, for a job that is being stopped.
  void hurry(Millis grace);
  // Call it whenever a node may have finished.
  void check();

 private:
  enum class Step { none, taking_stacks, signalled, dismissing };

  [[nodiscard]] bool wants_stacks(const Stopping& why) const;
  void signal(StopCause cause);

  Journal& journal_;
  Fleet& fleet_;
  Launch& launch_;
  Snapshots& snapshots_;
  Callback on_gone_;
  Step step_ = Step::none;
};

}  // namespace rankwatch
