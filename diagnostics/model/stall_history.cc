#include "diagnostics/model/stall_history.h"

#include <utility>
#include <variant>

#include "diagnostics/model/job_model.h"

namespace rankwatch {
namespace {

constexpr Millis kLongestTeardown = 1min;
// A rank may handle the scheduler's signal and exit with 0 just before we hear of that signal.
constexpr Millis kSignalDelay = 3s;

}  // namespace

void StallHistory::before(const JobModel& model, const Record& record) {
  if (!model.coverage.progress) return;
  note_long_stall(model);
  const auto on_printed = [&](const Printed& printed) {
    const auto reading = reading_of(printed);
    const auto* signature = reading.message.signature;
    if (reading.is_uncaught) note_ending(model, kLongestTeardown);
    if (signature != nullptr && (signature->role == MessageRole::timed_out || signature->waited) && printed.source.rank)
      note_timeout(model, *printed.source.rank);
  };
  const auto on_end = [&](const RankEnded& end) {
    note_ending(model, kSignalDelay);
    // The first release has no record of the moment when a time-out was printed.
    if (end.failed() && model.run.launched && !model.run.launched->event.imports_output) note_timeout(model, end.rank);
  };
  const auto on_dying = [&](const Dying& dying) {
    note_ending(model, kLongestTeardown);
    if (model.run.launched && !model.run.launched->event.imports_output) note_timeout(model, dying.rank);
  };
  const auto on_stopping = [&](const Stopping& stopping) {
    note_ending(model, 0ms);
    if (stopping.cause == StopCause::finished) at_end.reset();
  };
  std::visit(Overloaded{on_printed, on_end, on_dying, on_stopping, [&](const Evicted&) { note_ending(model, 0ms); },
                        [&](const NodeLost&) { note_ending(model, 0ms); }, [](const auto&) {}},
             record.event);
}

bool StallHistory::is_hang_ending(const JobModel& model) const {
  return at_end && at_end->is_overdue() && ending_holds_for_ == kLongestTeardown &&
         model.run.now - *ending_time_ < kLongestTeardown && model.timelines.last_traffic() < *ending_time_ &&
         model.run.silent.empty();
}

void StallHistory::note_ending(const JobModel& model, Millis holds_for) {
  const auto now = model.run.now;
  // A stall that goes on is noted again, since it may have become overdue.
  const bool was_woken = ending_time_ && model.timelines.last_moved() >= *ending_time_ - poll_interval(model.policy());
  const bool is_recent = ending_time_ && now - *ending_time_ < (was_woken ? ending_holds_for_ : kSignalDelay);
  if (is_recent && at_end && !model.timelines.outlived(*ending_time_)) return;
  at_end = find_stall(model);
  ending_time_ = now;
  ending_holds_for_ = holds_for;
}

void StallHistory::note_timeout(const JobModel& model, Rank rank) {
  const auto now = model.run.now;
  if (timeout_time_ && !model.timelines.outlived(*timeout_time_) &&
      (now - *timeout_time_ < kLongestTeardown || model.timelines.last_moved() > *timeout_time_))
    return;
  timeout_time_ = now;
  at_timeout = find_stall(model, rank);
  if (!last_long_ || (at_timeout && at_timeout->since == last_long_->since)) return;
  const auto until = last_long_->since + last_long_->lasted;
  if (last_long_->waiters.contains(rank) && now - until < kLongestTeardown &&
      !model.timelines.outlived(until + poll_interval(model.policy()))) {
    at_timeout = last_long_;
    at_timeout->timed_out = true;
  }
}

// Once in each interval of the polls, at times that are the same in a replay.
void StallHistory::note_long_stall(const JobModel& model) {
  const auto round = model.run.now / poll_interval(model.policy());
  if (std::exchange(last_round_, round) == round ||
      model.run.now - model.timelines.last_moved() < model.policy().hang_timeout)
    return;
  if (auto stall = find_stall(model)) last_long_ = std::move(stall);
}

}  // namespace rankwatch
