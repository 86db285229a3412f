// The coordinator of a run of `watch`. The head has it, or a successor. It records and judges as that of `run` does,
// but the job is not its own: it starts nothing, and it lets each copy exit as soon as that has what it needs of the
// verdict.
#pragma once

#include "launcher/guest/guest_fleet.h"
#include "launcher/launch/job.h"

namespace rankwatch {

struct GuestRun {
  Job job;  // of which the manifest, the run directory and the command for --notify are used
  GuestAddress address;
  Node node = 0;
  std::vector<Record> recap;  // see Successors; empty for the head, and for a copy that has found none
  bool comments_in_slurm = false;
};

// The run directory exists. `feed` leads to the keeper, and any signal on it makes the coordinator step down.
[[noreturn]] void coordinate_guests(GuestRun run, UniqueFd feed);

}  // namespace rankwatch
