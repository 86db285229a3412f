// Whether a job stands still, who holds it up, and how long that may go on. docs/hangs.md gives the rule in words.
#pragma once

#include <array>
#include <memory>

#include "diagnostics/model/snapshots.h"
#include "diagnostics/model/timelines.h"

namespace rankwatch {

class JobModel;

// What the ranks that hold the job up are doing, least hopeful first.
enum class Activity { stopped, blocked, computing, working };
constexpr std::array<std::string_view, 4> names_of(Activity /*unused*/) {
  return {"stopped", "blocked", "computing", "working"};
}

// It holds what the ranks did at its time, so it stays true while the model moves on.
struct Stall {
  [[nodiscard]] bool is_overdue() const { return activity != Activity::working && lasted >= limit; }
  [[nodiscard]] bool is_hang() const { return is_overdue() || activity == Activity::stopped || timed_out; }
  // A blank state for a rank that was not running.
  [[nodiscard]] const RankState& state_of(Rank rank) const;
  // Changes when a new snapshot is called for.
  [[nodiscard]] std::string identity() const;

  Millis since{};
  Millis lasted{};
  RankSet waiters;              // for other ranks; empty if all are stuck on their own
  RankSet suspects;             // the ranks that are awaited and do not wait; empty if all wait
  RankSet in_own_kernel;        // ranks that wait for a GPU which is in another kernel than NCCL's
  RankSet unread;               // ranks whose stacks could not be read
  bool surely_waiting = false;  // a waiter is in a communication call, not merely in what looks like one
  bool timed_out = false;       // a waiter has given up, so the job cannot go on
  Activity activity = Activity::blocked;
  Rates rates;     // the busiest suspect's
  Millis limit{};  // the hang or the busy time-out
  std::map<Rank, std::shared_ptr<const RankState>> states;
  std::map<Rank, RankSet> peers;  // whom a rank's own call or connection shows it to wait for
};

// From the latest polls. Nothing if the job moves, or if a running rank has not been polled since it last did.
// `gave_up` is a rank that has just said that its wait timed out.
std::optional<Stall> find_stall(const JobModel& model, std::optional<Rank> gave_up = {});

// For a time-out that came before the polls could show a stall. `complainers` have timed out or lost a peer.
std::optional<Stall> stall_in(const JobModel& model, const Snapshot& snapshot,
                              const std::map<Rank, Frames>& complainers);

// The snapshot that shows the stall best, or null.
const Snapshot* snapshot_of(const JobModel& model, const Stall& stall);

}  // namespace rankwatch
