// Tells the errors that come only because a job is being taken down. survival.h sets them aside.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "diagnostics/model/output.h"

namespace rankwatch {

class Teardown {
 public:
  // `success` is the last line of success, and may be null.
  Teardown(const OutputModel& output, const LogEvent* success);

  [[nodiscard]] bool explains(const LogEvent& event) const;

 private:
  // The places of one kind of line.
  class Places {
   public:
    void add(const LogEvent& event);
    // The nearest one before that place, if it is at most so many lines away. Else null.
    [[nodiscard]] const LogPlace* before(const LogPlace& place, std::int64_t lines) const;

   private:
    std::map<std::pair<int, std::int64_t>, LogPlace> places_;  // by file and line
  };

  [[nodiscard]] bool follows_from_stop(const LogEvent& event) const;
  [[nodiscard]] bool follows_kill(const LogEvent& event) const;
  [[nodiscard]] bool is_stop_after_success(const LogEvent& event) const;
  [[nodiscard]] bool is_stop_after_failure(const LogEvent& event) const;
  [[nodiscard]] bool is_lost_daemon(const LogEvent& event) const;
  [[nodiscard]] bool is_crash_at_exit(const LogEvent& event) const;

  const LogEvent* success_;
  Places stops_;         // of the ranks, whoever asked for that
  Places kills_;         // of a process or the job
  Places failed_tasks_;  // as srun reports them
  Places ends_of_job_;   // its time limit, or an uncaught error
  std::map<Rank, Places> uncaught_errors_;
  std::map<int, LogPlace> first_stops_by_launcher_;  // by file
};

}  // namespace rankwatch
