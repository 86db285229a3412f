// Finds the thread that holds the lock which a rank waits for.
//
// A pthread mutex and an RLock know their holder. For a plain Python lock, it is the thread whose source has taken the
// same object.
#pragma once

#include "diagnostics/model/blocker.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {

struct HeldLock {
  std::string name;  // of the waiter's variable; empty for a native lock
  ShownStack holder;
  int holder_tid = 0;
  bool is_own = false;       // the waiting thread holds it itself
  bool is_deadlock = false;  // the holder waits for a lock that the waiting thread holds
};

std::optional<HeldLock> held_lock_of(const JobModel& model, const Snapshot* snapshot, Rank rank);

}  // namespace rankwatch
