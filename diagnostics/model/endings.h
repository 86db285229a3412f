// The lines of a job's output which say that a process or the job has ended.
#pragma once

#include "diagnostics/model/line_places.h"
#include "diagnostics/model/output.h"

namespace rankwatch {

struct Endings {
  explicit Endings(const OutputModel& output);

  // Whether the next ending may follow from that event.
  [[nodiscard]] bool may_follow_from(const LogEvent& event) const;

  LinePlaces of_processes;  // as a process's own error or a launcher shows them
  LinePlaces reported;      // the same, without the errors
  LinePlaces explained;     // in logs: those that need no earlier line to explain them
  LinePlaces stops;         // in logs: from outside
  LinePlaces troubles;      // the errors and time-outs that could end a job
};

// srun may say that its step is aborted before Slurm says why.
constexpr std::int64_t kLinesBeforeStop = 2;
// A job's script and the scheduler print at most this many lines after the job's program has ended.
constexpr std::int64_t kLinesOfEpilogue = 100;

}  // namespace rankwatch
