// While no coordinator answers, nobody asks for a dying rank's stacks or releases it. The agent then does both itself.
#pragma once

#include "agent/observe/observer.h"

namespace rankwatch {

class UnaskedStacks {
 public:
  UnaskedStacks(InrankLink& inrank, Observer& observer) : inrank_{inrank}, observer_{observer} {}

  // Call it about twice a second for as long as the coordinator is silent.
  void check();

 private:
  InrankLink& inrank_;
  Observer& observer_;
  bool is_taking_ = false;
  std::optional<Millis> taken_at_;
  int taken_lately_ = 0;
};

}  // namespace rankwatch
