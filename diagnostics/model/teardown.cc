#include "diagnostics/model/teardown.h"

#include <algorithm>

#include "common/records/code_origin.h"
#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::int64_t kStepsAfterStop = 3;
constexpr std::int64_t kLinesToNextCommand = 3;
constexpr std::int64_t kLinesOfCleanUp = 20;
constexpr std::int64_t kLinesOfExit = 100;
constexpr std::int64_t kLinesOfStopping = 200;
constexpr std::int64_t kLinesAfterStop = 1000;  // ranks may take half a minute to obey

// A library's own process has raised the error, such as a loader's worker that was still starting. A launcher
// gives a local rank with the error of a rank.
bool is_of_helper(const LogEvent& event) {
  const auto is_of_program = [](const Frame& frame) { return is_own_code(frame) && frame.file != "<string>"; };
  return event.is_uncaught && event.has_traceback && event.role() == MessageRole::cause && !event.source.local &&
         event.cause() != Cause::killed && std::none_of(event.frames.begin(), event.frames.end(), is_of_program);
}

// A process has crashed, MPI has ended it, or it has ended of an error while its parent lives.
bool is_own_death(const LogEvent& event) {
  if (event.role() != MessageRole::cause) return false;
  if (mentions_any(event.text, "words-of-a-fatal-error-of-mpi")) return true;
  return event.cause() == Cause::crash ? event.is_uncaught && event.weight >= kWeightOfMention
                                       : ends_child_process(event) && event.cause() != Cause::killed;
}

// Whether one of those places is before the event, with hardly any output since.
bool comes_soon_after(const LinePlaces& places, const LogEvent& event) {
  const auto* place = places.before(event.place, kLinesAfterStop);
  return place != nullptr && event.place.steps - place->steps < kStepsAfterStop &&
         event.place.plain_lines - place->plain_lines <= kLinesOfExit;
}

}  // namespace

Teardown::Teardown(const OutputModel& output, const Endings& endings, const LogEvent* success)
    : success_{success}, reports_{endings.reported} {
  for (const auto& [key, event] : output.events) {
    if (event.place.time) continue;
    const bool is_stop_by_launcher = mentions_any(event.text, "words-of-a-stop");
    const bool is_fatal = event.is_uncaught && event.role() == MessageRole::cause;
    if (is_stop_by_launcher) first_stops_by_launcher_.try_emplace(event.place.file, event.place);
    if (is_stop_by_launcher || is_stop_in_log(event)) stops_.add(event);
    if (event.error_type == "KeyboardInterrupt" && event.has_traceback) interrupts_.add(event);
    if (event.cause() == Cause::killed) signals_.add(event);
    if (event.cause() == Cause::killed || is_stop_in_log(event)) kills_.add(event);
    const bool stops_job = is_stop_in_log(event) && mentions_any(event.text, "words-of-a-whole-job");
    if (stops_job) stops_of_job_.add(event);
    if (stops_job || (is_stop_in_log(event) && event.text.starts_with("srun: "))) stops_by_slurm_.add(event);
    if (mentions_any(event.text, "words-of-ending-itself")) own_endings_.add(event);
    if (event.is_uncaught || event.has_traceback || event.role() == MessageRole::aftermath) errors_.add(event);
    if (event.cause() == Cause::unknown && is_fatal && !event.named_tasks.empty()) failed_tasks_.add(event);
    if (event.cause() == Cause::preempted || (is_fatal && event.weight >= kWeightOfRaised)) ends_of_job_.add(event);
    if (is_own_death(event) || (event.role() == MessageRole::aftermath && event.has_traceback)) own_deaths_.add(event);
    if (is_fatal && event.has_traceback && event.source.rank) uncaught_errors_[*event.source.rank].add(event);
  }
}

bool Teardown::explains(const LogEvent& event) const {
  return follows_from_stop(event) || is_command_after_ending(event) || is_stop_after_success(event) ||
         is_stop_after_failure(event) || is_lost_daemon(event) || is_crash_at_exit(event) || is_kill_by_slurm(event) ||
         is_own_signal(event) || is_stage_after_death(event) || is_limit_after_death(event) ||
         is_exit_of_engine(event) || comes_with_interrupt(event);
}

// A job that has been told to stop cancels its tasks and closes its queues. Its threads then raise errors, its loader
// misses its workers, or a server logs that its engine is gone.
bool Teardown::follows_from_stop(const LogEvent& event) const {
  const auto* stop = stops_.before(event.place, kLinesAfterStop);
  if (stop == nullptr || event.place.steps - stop->steps >= kStepsAfterStop) return false;
  const bool is_vague = event.cause() == Cause::exception && event.has_traceback && event.weight < kWeightOfMention;
  return event.in_thread || is_of_helper(event) || is_vague ||
         (event.is_logged && event.role() == MessageRole::aftermath) ||
         (event.signature == nullptr && is_listed(event.error_type, "error-types-of-a-stop"));
}

// The script goes on after a kill, a stop or a failed step of Slurm, and fails at a later line.
bool Teardown::is_command_after_ending(const LogEvent& event) const {
  const bool follows_failed_step = failed_tasks_.before(event.place, 1) != nullptr && event.source.key().empty();
  return (follows_failed_step || kills_.before(event.place, kLinesToNextCommand) != nullptr) &&
         (is_missing_command(event) || mentions_any(event.text, "words-of-a-broken-script"));
}

// The script's next stage lacks the file that the dead program should have written. A launcher's report after the error
// leaves open that it is of the same launch, in the log of another node.
bool Teardown::is_stage_after_death(const LogEvent& event) const {
  const bool has_launcher_after = reports_.after(event.last) != nullptr;
  return !event.place.time && event.is_uncaught && event.has_traceback && event.source.key().empty() &&
         mentions_any(event.text, "words-of-a-missing-file") && !has_launcher_after &&
         (comes_soon_after(own_deaths_, event) || comes_soon_after(reports_, event) || comes_soon_after(kills_, event));
}

// The other processes wait for the dead one until the job's time is up. A scheduler may also send a signal
// ahead of the limit, and the job then dies of that.
bool Teardown::is_limit_after_death(const LogEvent& event) const {
  return mentions_any(event.text, "words-of-a-time-limit") && comes_soon_after(own_deaths_, event) &&
         !comes_soon_after(signals_, event);
}

// Slurm kills the tasks of a job that has been stopped, and srun then reports each of them.
bool Teardown::is_kill_by_slurm(const LogEvent& event) const {
  return event.cause() == Cause::killed && !event.named_tasks.empty() &&
         stops_by_slurm_.before(event.place, kLinesAfterStop) != nullptr;
}

// A program that takes itself down may use SIGKILL, which the shell then reports.
bool Teardown::is_own_signal(const LogEvent& event) const {
  const bool is_signal = event.cause() == Cause::killed || mentions_any(event.text, "words-of-ending-itself");
  return is_signal && event.named_ranks.empty() && own_endings_.before(event.place, kLinesOfCleanUp) != nullptr &&
         !mentions_any(event.text, "words-of-a-whole-job");
}

bool Teardown::is_exit_of_engine(const LogEvent& event) const {
  return !event.last.time && mentions_any(event.text, "words-of-an-engine-that-has-gone") &&
         errors_.after(event.last) == nullptr;
}

// mpi4py calls MPI_Abort after any uncaught error, and mpirun may report that before it passes on the traceback. Ctrl-C
// also ends a loader's workers, and the thread that reads from them may fail before the main thread has printed its
// own.
bool Teardown::comes_with_interrupt(const LogEvent& event) const {
  const auto* later = interrupts_.after(event.place);
  const bool misses_worker = event.in_thread && !event.frames.empty() && later != nullptr &&
                             later->steps - event.last.steps < kStepsAfterStop &&
                             contains(event.frames.front().file, "multiprocessing/connection.py");
  return (misses_worker || mentions_any(event.text, "words-of-an-abort")) &&
         (interrupts_.before(event.place, kLinesOfExit) != nullptr ||
          (later != nullptr && later->line - event.place.line <= kLinesOfExit));
}

// A script that has finished stops the steps that served it, such as those of a Ray cluster.
bool Teardown::is_stop_after_success(const LogEvent& event) const {
  const auto stop = first_stops_by_launcher_.find(event.place.file);
  return success_ != nullptr && stop != first_stops_by_launcher_.end() && is_before(success_->last, stop->second) &&
         is_before(success_->last, event.place) && event.last.line - success_->last.line <= kLinesOfCleanUp &&
         (event.cause() == Cause::killed ||
          (event.role() == MessageRole::aftermath && mentions_any(event.text, "words-of-a-stop"))) &&
         event.error_type.empty() && !mentions_any(event.text, "words-of-a-whole-job");
}

// When a task has failed, srun may send SIGTERM to the rest.
bool Teardown::is_stop_after_failure(const LogEvent& event) const {
  return is_stop_in_log(event) && mentions_any(event.text, "words-of-sigterm") &&
         failed_tasks_.before(event.place, kLinesOfStopping) != nullptr;
}

// mpirun's daemons may die as a job is taken down. mpirun then reports that it has lost their nodes. Slurm signals all
// nodes at once, so that report may come before Slurm's own line, which would name a failed node as the reason.
bool Teardown::is_lost_daemon(const LogEvent& event) const {
  if (event.cause() != Cause::node_lost || !mentions_any(event.text, "words-of-a-lost-daemon")) return false;
  const auto* stop = stops_of_job_.after(event.last);
  return ends_of_job_.before(event.place, kLinesOfStopping) != nullptr ||
         stops_of_job_.before(event.place, kLinesOfStopping) != nullptr ||
         (stop != nullptr && stop->line - event.last.line <= kLinesOfCleanUp && stop->steps == event.last.steps);
}

// Native code may crash while Python exits after an uncaught error.
bool Teardown::is_crash_at_exit(const LogEvent& event) const {
  if (event.cause() != Cause::crash || event.weight < kWeightOfRaised || !event.source.rank) return false;
  const auto errors = uncaught_errors_.find(*event.source.rank);
  return errors != uncaught_errors_.end() && errors->second.before(event.place, kLinesOfExit) != nullptr;
}

}  // namespace rankwatch
