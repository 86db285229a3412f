// Whether a job stands still, who holds it up, and how long that may go on. docs/hangs.md gives the rule in words.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

// What the ranks that hold the job up are doing, least hopeful first.
enum class Activity { stopped, blocked, computing, working };
constexpr std::array<std::string_view, 4> names_of(Activity /*unused*/) {
  return {"stopped", "blocked", "computing", "working"};
}

struct Stall {
  Millis since{};
  Millis lasted{};
  RankSet waiters;              // for other ranks; empty if all are stuck on their own
  RankSet suspects;             // the ranks that are awaited and do not wait; empty if all wait
  RankSet unread;               // ranks whose stacks could not be read
  bool surely_waiting = false;  // a waiter is in a communication call, not merely in what looks like one
  Activity activity = Activity::blocked;
  Rates rates;                         // the busiest suspect's
  Millis limit{};                      // the hang or the busy time-out
  const Snapshot* snapshot = nullptr;  // the latest taken in this stall

  [[nodiscard]] bool is_overdue() const { return activity != Activity::working && lasted >= limit; }
  [[nodiscard]] bool is_hang() const { return is_overdue() || activity == Activity::stopped; }
  // Changes when a new snapshot is called for.
  [[nodiscard]] std::string identity() const;
};

std::optional<Stall> find_stall(const JobModel& model);

}  // namespace rankwatch
