// What a rank that does not wait for other ranks is held up by.
#pragma once

#include "diagnostics/model/snapshots.h"

namespace rankwatch {

// A stack for a report, and whose it is. The ids are 0 where they are not known.
struct ShownStack {
  Frames frames;
  std::optional<Rank> rank;
  Pid pid = 0;
  int tid = 0;  // 0 for the main thread too
  bool at_crash = false;
};

// The stack of the rank's blocking thread from the snapshot, which may be null. Else the user's frames in `polled`.
ShownStack stack_of(const Snapshot* snapshot, Rank rank, const RankState& polled);

struct Blocker {
  // A thread or child process that the rank has handed its work to.
  struct Helper {
    enum class Kind { thread, loader_worker, child };
    Kind kind = Kind::thread;
    int id = 0;
    std::string command;
  };

  std::vector<Helper> helpers;     // from the main thread on, each waiting for the next
  std::optional<SystemCall> call;  // that the last of them sleeps in
  bool in_kernel = false;          // it cannot be interrupted there
};

Blocker blocker_of(const Snapshot* snapshot, Rank rank, const RankState& polled);

}  // namespace rankwatch
