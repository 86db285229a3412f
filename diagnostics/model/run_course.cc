#include "diagnostics/model/run_course.h"

#include <csignal>

namespace rankwatch {
namespace {

constexpr Millis kEvictionTime = 3s;
constexpr Millis kLongestResendGap = 2min;  // Linux's TCP_RTO_MAX
constexpr std::size_t kMostDyingProcesses = 16;

}  // namespace

bool may_be_ended_by_launcher(const RankEnded& end) {
  const bool by_signal = end.signal == SIGTERM || end.signal == SIGKILL || end.signal == SIGINT || end.signal == SIGHUP;
  return end.is_found && end.oom == OomSign::none && (by_signal || end.lacks_status);
}

void RunCourse::forget_ranks(bool is_new_attempt) {
  running.clear();
  dying.clear();
  ends.clear();
  silent.merge(silent_later);
  silent_later.clear();
  if (is_new_attempt) {
    lost_nodes.clear();
    evicted.reset();
    evicted_nodes.clear();
  }
  if (lost_nodes.empty() && !evicted && start_failures.empty()) phase = RunPhase::running;
  now = latest;
}

void RunCourse::fold(Origin origin, const Launched& event) {
  if (!launched) launched = {origin.time, origin.node, event};
  advance_to(RunPhase::running);
}

void RunCourse::fold(Origin origin, const StartFailed& event) {
  start_failures.push_back({origin.time, origin.node, event});
  advance_to(RunPhase::failing);
}

void RunCourse::fold(Origin /*origin*/, const RankStarted& event) {
  if (!is_over()) running.insert(event.rank);
}

void RunCourse::fold(Origin /*origin*/, const RankGone& event) {
  if (!is_over()) running.erase(event.rank);
}

void RunCourse::fold(Origin origin, const Dying& event) {
  if (!stopping) add_bounded(dying[event.rank], {origin.time, origin.node, event}, kMostDyingProcesses);
}

void RunCourse::fold(Origin origin, const RankEnded& event) {
  auto& end = ends.try_emplace(event.rank, Seen<RankEnded>{origin.time, origin.node, event}).first->second.event;
  end.last_errors = std::string{};  // the importer has read it
  // Our signal reaches one node before another, whose ranks may fail for the loss of their peers.
  if (stopping && !was_stopped_for(StopCause::failure) && !was_stopped_for(StopCause::finished))
    end.after_our_signal = true;
  // A launcher ends its other ranks once one has failed.
  if (is_over() && may_be_ended_by_launcher(event)) end.after_our_signal = true;
  if (event.failed()) advance_to(RunPhase::failing);
  if (!is_over()) running.erase(event.rank);
}

void RunCourse::fold(Origin origin, const NodeSilent& event) {
  last_heard[origin.node] = origin.time - event.silence;
  (is_over() ? silent_later : silent).insert(origin.node);
}

// TCP doubles the gap between its tries, so the next may be as far off as the outage was long.
void RunCourse::fold(Origin origin, const NodeBack& event) {
  silent_later.erase(origin.node);
  if (is_over()) return;
  silent.erase(origin.node);
  resends_until = std::max(resends_until, origin.time + std::min(event.silence, kLongestResendGap));
}

void RunCourse::fold(Origin origin, const NodeLost& event) {
  if (stopping) {
    silent_later.insert(origin.node);
    return;
  }
  lost_nodes.push_back({origin.time, origin.node, event});
  advance_to(RunPhase::failing);
}

void RunCourse::fold(Origin origin, const CoordinatorLost& /*event*/) {
  if (!is_over() && !unwatched_since) unwatched_since = origin.time;
}

void RunCourse::fold(Origin /*origin*/, const Resumed& event) {
  resumed_on = event.host;
  if (!is_over()) unwatched_since.reset();
}

// Slurm's signal reaches all processes at once, so a rank's end may be heard of first. An earlier end has a cause of
// its own.
void RunCourse::fold(Origin origin, const Evicted& event) {
  if (is_over() && !evicted && origin.time - now > kEvictionTime) return;
  evicted_nodes.insert(origin.node);
  if (!evicted) evicted = {origin.time, origin.node, event};
  if (contains(event.notice, "DUE TO") || evicted->event.notice.empty()) evicted->event = event;
  advance_to(RunPhase::failing);
}

void RunCourse::fold(Origin origin, const Stopping& event) {
  if (!stopping) stopping = {origin.time, origin.node, event};
  advance_to(RunPhase::stopping);
}

void RunCourse::fold(Origin /*origin*/, const SignalPassed& event) { passed_signals.insert(event.signal); }

void RunCourse::fold(Origin /*origin*/, const Ended& event) {
  ended = event;
  advance_to(RunPhase::ended);
}

}  // namespace rankwatch
