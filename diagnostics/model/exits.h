// Why one rank ended, on its own evidence.
#pragma once

#include "diagnostics/knowledge/signatures.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {

struct Death {
  Rank rank = 0;
  Millis time{};  // of the first sign of it
  MessageRole part = MessageRole::cause;
  bool aborted = false;  // through MPI, which also aborts a rank whose peer has gone
  Verdict verdict;       // if this death is the cause; its summary goes on from the rank's name
  Fingerprint kind = 0;  // equal for ranks that died alike
};

// Of the ranks that failed, or that had printed a fatal error when we stopped them. The earliest comes first.
std::vector<Death> deaths_in(const JobModel& model);

// For a rank that lives on: the uncaught error, if any, that its output ends in. `in_thread` is for one that ended only
// a thread or a child process.
std::optional<Verdict> last_uncaught_error(const JobModel& model, const RankStacks& rank, bool in_thread);

}  // namespace rankwatch
