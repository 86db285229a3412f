// Tells the errors that come only because a job is being taken down. survival.h sets them aside.
#pragma once

#include <map>

#include "diagnostics/model/endings.h"
#include "diagnostics/model/line_places.h"
#include "diagnostics/model/output.h"

namespace rankwatch {

class Teardown {
 public:
  // `success` is the last line of success, and may be null.
  Teardown(const OutputModel& output, const Endings& endings, const LogEvent* success);

  [[nodiscard]] bool explains(const LogEvent& event) const;

 private:
  [[nodiscard]] bool follows_from_stop(const LogEvent& event) const;
  [[nodiscard]] bool is_command_after_ending(const LogEvent& event) const;
  [[nodiscard]] bool is_stage_after_death(const LogEvent& event) const;
  [[nodiscard]] bool is_limit_after_death(const LogEvent& event) const;
  [[nodiscard]] bool is_kill_by_slurm(const LogEvent& event) const;
  [[nodiscard]] bool is_own_signal(const LogEvent& event) const;
  [[nodiscard]] bool is_exit_of_engine(const LogEvent& event) const;
  [[nodiscard]] bool comes_with_interrupt(const LogEvent& event) const;
  [[nodiscard]] bool is_stop_after_success(const LogEvent& event) const;
  [[nodiscard]] bool is_stop_after_failure(const LogEvent& event) const;
  [[nodiscard]] bool is_lost_daemon(const LogEvent& event) const;
  [[nodiscard]] bool is_crash_at_exit(const LogEvent& event) const;

  const LogEvent* success_;
  const LinePlaces& reports_;  // of a launcher or a shell, that a process has ended
  LinePlaces stops_;           // of the ranks, whoever asked for that
  LinePlaces own_deaths_;      // by a crash, or by an error in a child process or under a wrapper
  LinePlaces signals_;         // from outside
  LinePlaces interrupts_;      // the tracebacks of Ctrl-C
  LinePlaces kills_;           // of a process or the job
  LinePlaces stops_by_slurm_;  // of all tasks, for a person or the scheduler
  LinePlaces stops_of_job_;    // those of them that end the whole job, and not one step
  LinePlaces own_endings_;     // the program says that it ends itself
  LinePlaces errors_;          // and reports of a failure
  LinePlaces failed_tasks_;    // as srun reports them
  LinePlaces ends_of_job_;     // its time limit, or an uncaught error
  std::map<Rank, LinePlaces> uncaught_errors_;
  std::map<int, LogPlace> first_stops_by_launcher_;  // by file
};

}  // namespace rankwatch
