// What a rank that does not wait for other ranks is held up by, in words.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// Sets the verdict's stack to that of the rank's lead, from the snapshot, or else from the last poll.
void show_rank(Verdict& verdict, const JobModel& model, const Snapshot* snapshot, Rank rank);

struct Blocker {
  std::string chain;  // " → its loader worker 4711 → read of /data/x"
  std::string advice;
};

Blocker blocker_of(const JobModel& model, const Snapshot* snapshot, Rank rank);

}  // namespace rankwatch
