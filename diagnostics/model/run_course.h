// How far a run has come: which ranks run, which have ended, and what ends the job.
#pragma once

#include <algorithm>

#include "diagnostics/model/seen.h"

namespace rankwatch {

// An attempt only moves forward through these, and may skip some.
enum class RunPhase {
  starting,
  running,
  failing,   // a rank has failed, a node is lost or Slurm ends the job; the survivors are looked at
  stopping,  // rankwatch is ending the ranks
  ended,
};

struct RunCourse {
  void fold(Origin origin, const Launched& event);
  void fold(Origin origin, const StartFailed& event);
  void fold(Origin origin, const RankStarted& event);
  void fold(Origin origin, const RankGone& event);
  void fold(Origin origin, const Dying& event);
  void fold(Origin origin, const RankEnded& event);
  void fold(Origin origin, const NodeSilent& event);
  void fold(Origin origin, const NodeBack& event);
  void fold(Origin origin, const NodeLost& event);
  void fold(Origin origin, const CoordinatorLost& event);
  void fold(Origin origin, const Resumed& event);
  void fold(Origin origin, const Evicted& event);
  void fold(Origin origin, const Stopping& event);
  void fold(Origin origin, const SignalPassed& event);
  void fold(Origin origin, const Ended& event);

  // Forgets the ranks, which have been numbered anew, and with `is_new_attempt` also what ended the last attempt.
  void forget_ranks(bool is_new_attempt);
  // For a command that has failed while the ranks are those found below it.
  void note_failure() { advance_to(RunPhase::failing); }

  // What happens from then on is aftermath, so `now`, `running`, `silent` and the timelines stop changing.
  [[nodiscard]] bool is_over() const { return phase >= RunPhase::failing; }
  [[nodiscard]] bool was_stopped_for(StopCause cause) const { return stopping && stopping->event.cause == cause; }

  RunPhase phase = RunPhase::starting;
  Millis latest{};  // the time of the last record
  Millis now{};     // the same, until the run is over
  RankSet running;
  std::set<Node> silent;
  std::map<Node, Millis> last_heard;      // of each node that has fallen silent
  Millis resends_until{};                 // after an outage, TCP may not try again before this
  std::optional<Millis> unwatched_since;  // no coordinator has heard the agents since
  std::string resumed_on;                 // the host of the latest coordinator, unless that is the first
  std::set<Node> silent_later;            // found silent or lost only after the failure

  std::optional<Seen<Launched>> launched;
  std::vector<Seen<StartFailed>> start_failures;
  std::map<Rank, std::vector<Seen<Dying>>> dying;  // the latest few of each rank
  std::map<Rank, Seen<RankEnded>> ends;
  std::vector<Seen<NodeLost>> lost_nodes;
  std::optional<Seen<Evicted>> evicted;
  std::set<Node> evicted_nodes;  // that have told of it
  std::optional<Seen<Stopping>> stopping;
  std::set<int> passed_signals;
  std::optional<Ended> ended;

 private:
  void advance_to(RunPhase next) { phase = std::max(phase, next); }
};

// Whether a found rank has ended as a launcher ends its ranks, which may also have been someone else's doing.
bool may_be_ended_by_launcher(const RankEnded& end);

// 0 before the launch.
inline Millis launch_time(const RunCourse& run) { return run.launched ? run.launched->time : Millis{}; }

}  // namespace rankwatch
