// How one rank ended, on its own evidence: its status, its signal, and the last that it printed.
#pragma once

#include "diagnostics/model/blocker.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {

struct Exit {
  enum class How {
    clean,
    error,  // its last error says why
    crash,
    signal,  // from outside
    out_of_memory,
    mpi_abort,
    status,  // nothing says why
  };

  Rank rank = 0;
  How how = How::clean;
  Millis time{};  // of the first sign of it
  const Seen<RankEnded>* end = nullptr;
  int signal = 0;                       // that ended it, or a process of it
  const Seen<Dying>* crash = nullptr;   // the process that got a fault's signal
  const LogEvent* error = nullptr;      // the most telling of its last errors and messages
  const LogEvent* traceback = nullptr;  // the error that says where it was
  ShownStack stack;                     // of a crash or an abort
};

// `events` are those of the rank that it has not survived. The rank must have ended by itself.
Exit classify_exit(const JobModel& model, const Seen<RankEnded>& end, const std::vector<const LogEvent*>& events);

// Where stacks are at hand, a message that blames another rank or the network counts as a time-out.
MessageRole role_in_watched_job(const LogEvent& event);

}  // namespace rankwatch
