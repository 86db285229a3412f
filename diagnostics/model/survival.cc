#include "diagnostics/model/survival.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "common/records/code_origin.h"
#include "diagnostics/import/error_lines.h"
#include "diagnostics/import/line_distance.h"
#include "diagnostics/knowledge/names.h"
#include "diagnostics/model/caught_errors.h"
#include "diagnostics/model/endings.h"
#include "diagnostics/model/teardown.h"

namespace rankwatch {
namespace {

constexpr std::int64_t kStepsToSurvive = 3;
// In a log that all ranks share, the others print a few more steps while one dies.
constexpr std::int64_t kStepsToForget = 50;
constexpr std::int64_t kStepsOfStartedJob = 10;
constexpr std::int64_t kStepsOfAnotherRun = 1000;
constexpr std::int64_t kLinesOfAnotherTrial = 1000;
constexpr std::int64_t kLinesToSurvive = 300;
constexpr std::int64_t kLinesOfAnotherCommand = 10;
constexpr std::int64_t kStepsWithinARow = 2;
constexpr int kLeastNotices = 3;
constexpr std::int64_t kLinesAfterNotices = 5;
// Output that was buffered arrives when its process exits, which may take some seconds after its last error.
constexpr Millis kLongestFlush = 5s;

class Survival {
 public:
  explicit Survival(const JobModel& model)
      : model_{model},
        output_{model.output},
        success_{success_in(model)},
        endings_{output_},
        teardown_{output_, endings_, success_},
        caught_{output_, endings_} {
    for (const auto& [key, event] : output_.events) {
      if (!is_torn(event) && event.has_traceback) whole_types_.insert(event.error_type);
      if (event.role() == MessageRole::success) note_success(event);
      if (is_missing_command(event)) missing_commands_.add(event);
    }
  }

  [[nodiscard]] bool was_survived(const LogEvent& event) const {
    if (event.signature != nullptr && event.signature->lasts) return false;
    if (event.signature != nullptr && event.signature->repeats > 0) return !keeps_coming(event);
    if (event.role() == MessageRole::waiting) return !ends_the_log(event);
    if (caught_.was_caught(event) || teardown_.explains(event) || is_complaint_after_success(event)) return true;
    if (precedes_stop(event) || is_of_stray_word(event) || is_of_needless_command(event)) return true;
    if (is_of_spare_launcher(event) || was_tried_again(event) || is_of_replaced_worker(event)) return true;
    if (is_of_programs_shell(event) || is_of_closed_queue(event) || is_of_a_service(event)) return true;
    if (is_of_caught_import(event)) return true;
    if (ends_only_an_idle_worker(event) || is_torn_copy(event) || is_of_recording_thread(event)) return true;
    if (event.last.time && event.source.rank && was_outlived(event, *event.source.rank, *event.last.time)) return true;
    if (is_fatal_timeout(event)) return false;
    return seems_final(event) ? was_followed_by_another_run(event) : was_followed_by_work(event);
  }

 private:
  void note_success(const LogEvent& event) {
    auto& last = successes_[{event.last.file, event.signature}];
    if (last == nullptr || last->last.line < event.last.line) last = &event;
  }

  // Mixed precision gives a few NaN gradients while it finds its scale, so a job that runs on needs a longer row.
  [[nodiscard]] bool keeps_coming(const LogEvent& event) const {
    // A log of the standard error may show no steps, and W&B prints the last loss of each trial there.
    if (!event.last.time && lines_between(event.last, output_.end_of(event.last)) > kLinesOfAnotherTrial) return false;
    const bool runs_on = model_.coverage.progress && !model_.run.is_over();
    const bool has_steps_between = event.last.steps > event.place.steps;
    // The last lines of a progress bar look like steps.
    const bool has_finished_so = event.in_a_row >= kLeastNotices && was_followed_by_success(event);
    return output_.steps_after(event.last) <= (has_steps_between || has_finished_so ? kStepsWithinARow : 0) &&
           (runs_on ? event.in_a_row >= event.signature->repeats : event.count >= 2);
  }

  // A job that is stopped while it waits may print pages of stacks, so the log ends where the stop begins.
  [[nodiscard]] bool ends_the_log(const LogEvent& notice) const {
    const auto* stop = endings_.stops.after(notice.last);
    const auto& end = stop != nullptr ? *stop : output_.end_of(notice.last);
    return notice.in_a_row >= kLeastNotices && output_.steps_after(notice.last) == 0 &&
           !was_followed_by_success(notice) && end.plain_lines - notice.last.plain_lines <= kLinesAfterNotices;
  }

  // A script goes on after "command not found". That did not end a job which printed more and was then stopped from
  // outside.
  [[nodiscard]] bool precedes_stop(const LogEvent& event) const {
    const auto* stop = is_missing_command(event) ? endings_.stops.after(event.last) : nullptr;
    const auto* end = endings_.reported.after(event.last);
    return stop != nullptr && stop->line > event.last.line + 1 && (end == nullptr || end->line > event.last.line + 1) &&
           (end == nullptr || end->line >= stop->line - kLinesBeforeStop);
  }

  // A shell takes a word for a command if a line lacks its backslash, or if the script was edited while it ran. The job
  // needs neither such a word nor, once it has worked, a small tool.
  [[nodiscard]] bool is_of_stray_word(const LogEvent& event) const {
    static const RE2 no_command{R"(: (?:-\S*|\S*=\S*|[^\w\s]+|\w): (?:command )?not found$)", RE2::Latin1};
    if (!is_missing_command(event) || event.last.time || !event.text.ends_with(" not found") ||
        contains(event.text, " exec: ") || endings_.may_follow_from(event))
      return false;
    return RE2::PartialMatch(event.text, no_command) || (event.place.steps >= kStepsToSurvive && event.count == 1 &&
                                                         !mentions_any(event.text, "commands-that-run-jobs"));
  }

  // If the job needed such a command, its program says so, or `set -e` ends the script at once.
  [[nodiscard]] bool is_of_needless_command(const LogEvent& event) const {
    static const RE2 missing{R"(([^\s:]+): (?:command )?not found$)", RE2::Latin1};
    std::string command;
    const auto* end = endings_.reported.after(event.last);
    return is_missing_command(event) && !event.last.time && RE2::PartialMatch(event.text, missing, &command) &&
           is_listed(command, "commands-that-jobs-do-without") && (end == nullptr || end->line > event.last.line + 1);
  }

  // A program has run a command through a shell, as with `os.system`, and has gone on without it.
  [[nodiscard]] bool is_of_programs_shell(const LogEvent& event) const {
    const auto* end = endings_.reported.after(event.place);
    return is_missing_command(event) && !event.last.time && starts_with_any(event.text, {"/bin/sh: 1: ", "sh: 1: "}) &&
           end != nullptr && end->line - event.place.line > kLinesOfEpilogue;
  }

  // When Python exits, it closes the queues that threads still read, such as those of a writer of metrics.
  [[nodiscard]] bool is_of_closed_queue(const LogEvent& event) const {
    return !event.last.time && !event.is_uncaught && !endings_.may_follow_from(event) &&
           mentions_any(event.text, "words-of-a-closed-queue");
  }

  // If srun starts several launchers on a node, all but one find their port taken. That one runs the job.
  [[nodiscard]] bool is_of_spare_launcher(const LogEvent& event) const {
    return event.cause() == Cause::rendezvous && event.role() == MessageRole::cause && !event.last.time &&
           output_.steps_after(event.last) >= kStepsOfStartedJob;
  }

  // Ray runs a task again whose worker has died, and says so in the next line.
  [[nodiscard]] bool was_tried_again(const LogEvent& event) const {
    const auto says_so = [&](const LogLine& line) {
      return is_before(event.place, line.place) && mentions_any(line.text, "words-of-a-retry");
    };
    return std::any_of(event.around.begin(), event.around.end(), says_so) && !endings_.may_follow_from(event);
  }

  [[nodiscard]] bool is_of_replaced_worker(const LogEvent& event) const {
    return mentions_any(event.text, "words-of-a-dead-worker") && !output_.earlier_launches.empty() &&
           output_.steps_after(event.last) > 0 && !endings_.may_follow_from(event);
  }

  // A program mentions a broken connection and goes on. Nothing says that the connection was between ranks.
  [[nodiscard]] bool is_of_a_service(const LogEvent& event) const {
    const auto& end = output_.end_of(event.last);
    return event.role() == MessageRole::peer_gone && !event.last.time && !event.has_traceback && !event.is_uncaught &&
           !event.source.rank && endings_.of_processes.is_empty() && end.plain_lines > event.last.plain_lines &&
           mentions_any(event.text, "words-of-a-python-connection") &&
           !mentions_any(lower_case(event.text), "words-of-communication-libraries");
  }

  // A program prints this message without its type if it has caught the error. Further output shows that it went on.
  [[nodiscard]] bool is_of_caught_import(const LogEvent& event) const {
    return !event.last.time && event.text.starts_with("No module named '") && !endings_.may_follow_from(event) &&
           output_.end_of(event.last).plain_lines > event.last.plain_lines;
  }

  // When Ray takes a finished job down, it kills an actor's children before the actor. A signal handler then raises an
  // error in the loop in which the actor waits for tasks. If the job still needed the actor, its caller would fail too.
  [[nodiscard]] bool ends_only_an_idle_worker(const LogEvent& event) const {
    const auto& frames = event.frames;
    if (event.last.time || frames.size() < 2 || !is_listed(frames[1].function, "loops-of-idle-workers") ||
        !mentions_any(frames[1].file, "files-of-idle-workers"))
      return false;
    return std::none_of(output_.events.begin(), output_.events.end(), [&](const auto& entry) {
      const LogEvent& other = entry.second;
      return is_before(event.last, other.last) && other.text != event.text &&
             (other.is_uncaught || other.role() == MessageRole::aftermath);
    });
  }

  // Python writes an error's type and its message apart, so another process's line may come between them.
  [[nodiscard]] static bool is_torn(const LogEvent& event) {
    const auto rest = message_of(event);
    return !event.error_type.empty() && event.signature == nullptr && !event.last.time &&
           ((rest.empty() && (event.count > 1 || event.is_mixed)) ||
            starts_with_any(rest, {"File \"", "Traceback (most", "raise ", "return "}));
  }

  [[nodiscard]] bool is_torn_copy(const LogEvent& event) const {
    return is_torn(event) && !event.source.rank && whole_types_.contains(event.error_type);
  }

  // The threads of a library that records metrics fail when its service has gone. The program does not need them.
  [[nodiscard]] static bool is_of_recording_thread(const LogEvent& event) {
    const auto is_recorders = [](const Frame& frame) {
      return mentions_any(frame.file, "folders-of-metric-recorders");
    };
    return event.in_thread && (event.signature == nullptr || is_complaint(event.role())) &&
           std::any_of(event.frames.begin(), event.frames.end(), is_recorders) &&
           std::none_of(event.frames.begin(), event.frames.end(), is_own_code);
  }

  // Once a job has finished, its ranks leave one by one, and the libraries of the last ones complain.
  [[nodiscard]] bool is_complaint_after_success(const LogEvent& event) const {
    if (success_ == nullptr) return false;
    // After pages of output, a failed call is one of the script's next command.
    const bool is_near = lines_between(success_->last, event.place) <= kLinesOfEpilogue;
    const bool is_vague = event.role() == MessageRole::peer_gone ||
                          (event.cause() == Cause::exception && event.weight < kWeightOfMention && is_near) ||
                          (event.cause() == Cause::killed && !event.is_uncaught) ||
                          (event.signature != nullptr && event.signature->seen == Signature::Seen::last);
    return is_vague && !event.last.time && !event.has_traceback && success_->last.file == event.last.file &&
           success_->place.line < event.place.line && event.last.steps - success_->last.steps < kStepsToSurvive &&
           !endings_.may_follow_from(*success_);
  }

  [[nodiscard]] bool was_outlived(const LogEvent& event, Rank rank, Millis time) const {
    if (model_.timelines.outlived(time, {rank})) return true;
    if (output_.steps_after(event.last) < kStepsToSurvive) return false;
    if (worked_after(model_, rank, time + kLongestFlush)) return true;
    // Python exits with 1 after an uncaught error, and a pipe may turn that into 0. So with another status, or while
    // the rank runs on, an error that looked uncaught and was followed by steps had been caught at the top level.
    const auto end = model_.run.ends.find(rank);
    return event.has_traceback &&
           (end == model_.run.ends.end() || end->second.event.code > 1 || has_later_error(event));
  }

  [[nodiscard]] bool has_later_error(const LogEvent& event) const {
    const auto first = output_.events.lower_bound({event.place.file, 0});
    return std::any_of(first, output_.events.lower_bound({event.place.file + 1, 0}), [&](const auto& entry) {
      return (entry.second.role() == MessageRole::cause || entry.second.has_traceback) &&
             entry.second.last.steps >= event.last.steps + kStepsToSurvive;
    });
  }

  [[nodiscard]] static bool is_watchdogs_timeout_in_log(const LogEvent& event) {
    return event.role() == MessageRole::timed_out && !event.last.time &&
           mentions_any(event.text, "words-of-a-watchdog");
  }

  // PyTorch's watchdog ends its process a minute after the time-out. The rank that was waited for may print any number
  // of steps meanwhile, as when it evaluates alone.
  [[nodiscard]] bool is_fatal_timeout(const LogEvent& event) const {
    return is_watchdogs_timeout_in_log(event) && endings_.may_follow_from(event) && !was_followed_by_success(event);
  }

  [[nodiscard]] static bool seems_final(const LogEvent& event) {
    return event.is_uncaught || is_watchdogs_timeout_in_log(event) || event.role() == MessageRole::aftermath ||
           event.weight >= kWeightOfSystem || event.cause() == Cause::preempted;
  }

  [[nodiscard]] bool was_followed_by_success(const LogEvent& event) const {
    const auto first = successes_.lower_bound({event.last.file, nullptr});
    return std::any_of(first, successes_.lower_bound({event.last.file + 1, nullptr}), [&](const auto& entry) {
      const LogEvent& success = *entry.second;
      return success.last.line > event.last.line && is_own_success(success, success.signature, event.last);
    });
  }

  // A script may announce success right after its launcher has reported a failure.
  [[nodiscard]] bool is_echo_after_failure(const LogEvent& success) const {
    const auto* report = endings_.reported.before(success.last, kLinesOfEpilogue);
    return success.signature->echoed && report != nullptr && success.last.steps - report->steps < kStepsToSurvive;
  }

  // Output is buffered and files are joined, so an error that ended its process stands whatever follows it, short of a
  // whole new run.
  [[nodiscard]] bool was_followed_by_another_run(const LogEvent& event) const {
    const auto steps = output_.steps_after(event.last);
    // Two jobs have written to one file, and each was stopped.
    const auto* last_stop = is_stop_in_log(event) ? endings_.stops.last_after(event.last) : nullptr;
    if (last_stop != nullptr && last_stop->steps - event.last.steps >= kStepsToForget) return true;
    if (!was_followed_by_success(event) || is_echo_after_failure(*success_)) return steps >= kStepsOfAnotherRun;
    return steps >= (endings_.may_follow_from(*success_) ? kStepsToForget : kStepsToSurvive);
  }

  // If a build fails, the script may go on with the program that an earlier build has left.
  [[nodiscard]] bool was_outlived_by_older_build(const LogEvent& event) const {
    if (!is_failed_build(event.text) || missing_commands_.after(event.last) != nullptr) return false;
    const auto* next = endings_.reported.after(event.last);
    const auto& end = next != nullptr ? *next : output_.end_of(event.last);
    return end.plain_lines - event.last.plain_lines > kLinesToSurvive;
  }

  [[nodiscard]] bool was_followed_by_work(const LogEvent& event) const {
    if (was_followed_by_success(event) && !endings_.may_follow_from(event)) return true;
    const bool is_error = event.weight >= kWeightOfLogged;
    const auto* explained = endings_.explained.after(event.last);
    const auto lines = (explained != nullptr ? *explained : output_.end_of(event.last)).line - event.last.line;
    const bool is_calm = explained != nullptr ? !endings_.may_follow_from(event) : endings_.of_processes.is_empty();
    // A watchdog's time-out is followed by pages of stacks, and ends the job a minute later.
    const bool may_end_later = event.last.time && event.role() == MessageRole::timed_out;
    // A shell goes on after "command not found". If the job needed that command, only an epilogue follows.
    auto most_lines = is_missing_command(event) && !event.last.time ? kLinesOfEpilogue : kLinesToSurvive;
    // nohup prints nothing more after that, so the rest of its file is of other commands.
    if (event.text.starts_with("nohup: ")) most_lines = kLinesOfAnotherCommand;
    if (event.frames.empty() && !is_error && lines > most_lines && is_calm && !may_end_later) return true;
    if (caught_.was_caught_before_calm_end(event) || was_outlived_by_older_build(event)) return true;
    const bool is_last_before_ending =
        is_error && endings_.troubles.after(event.last) == nullptr && endings_.may_follow_from(event);
    // A child process writes out its buffer after its traceback.
    const bool may_be_buffered =
        !event.last.time && ends_child_process(event) &&
        (event.weight >= kWeightOfRaised || (event.role() == MessageRole::cause && !own_frames(event.frames).empty()));
    return output_.steps_after(event.last) >=
           (is_last_before_ending || may_be_buffered ? kStepsToForget : kStepsToSurvive);
  }

  const JobModel& model_;
  const OutputModel& output_;
  const LogEvent* success_;
  Endings endings_;
  Teardown teardown_;
  CaughtErrors caught_;
  std::map<std::pair<int, const Signature*>, const LogEvent*> successes_;  // the last of each file and kind
  LinePlaces missing_commands_;
  std::set<std::string> whole_types_;  // of the errors that are not torn
};

}  // namespace

const LogEvent* success_in(const JobModel& model) {
  const LogEvent* success = nullptr;
  for (const auto& [key, event] : model.output.events) {
    if (event.role() == MessageRole::success && (success == nullptr || !is_before(event.last, success->last)))
      success = &event;
  }
  return success;
}

bool worked_after(const JobModel& model, Rank rank, Millis time) {
  const auto streams = model.output.streams_of(rank);
  return model.timelines.outlived(time, {rank}) ||
         std::any_of(streams.begin(), streams.end(),
                     [&](const LogRead* stream) { return stream->last_step_time > time; });
}

std::vector<const LogEvent*> unsurvived_events(const JobModel& model) {
  const Survival survival{model};
  std::vector<const LogEvent*> events;
  for (const auto& [key, event] : model.output.events) {
    if (event.role() != MessageRole::noise && event.role() != MessageRole::success && !survival.was_survived(event))
      events.push_back(&event);
  }
  std::stable_sort(events.begin(), events.end(), [](const LogEvent* a, const LogEvent* b) {
    return std::tie(a->place.file, a->place.line) < std::tie(b->place.file, b->place.line);
  });
  return events;
}

}  // namespace rankwatch
