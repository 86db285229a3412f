#include "diagnostics/import/unmarked_launches.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/duration.h"
#include "common/base/text.h"
#include "common/records/output.h"
#include "diagnostics/import/error_lines.h"
#include "diagnostics/import/work_tracker.h"
#include "diagnostics/knowledge/classes.h"
#include "diagnostics/knowledge/names.h"
#include "diagnostics/knowledge/signatures.h"

namespace rankwatch {
namespace {

// Python's buffer of 8 KiB may reach the file after its traceback.
constexpr std::int64_t kMostBufferedBytes = 8 << 10;
constexpr std::int64_t kLeastDatedSteps = 10;
constexpr std::int64_t kLeastLaterSteps = 20;
constexpr std::int64_t kLeastRedraws = 200;
constexpr std::int64_t kLeastLaterLines = 1000;
constexpr std::int64_t kLeastAppendedLines = 50;
constexpr std::int64_t kLeastLinesOfNextJob = 50;
constexpr Millis kLongestExit = std::chrono::minutes{2};
// Other ranks may work on until they need the dead one, and a scheduler gives a job some minutes to stop.
constexpr Millis kLongestExitOfJob = std::chrono::minutes{10};
constexpr std::string_view kRefusal = ".py: error: ";  // of arguments, by argparse

// Hydra catches the program's error, prints it with this line, and exits.
bool is_hydras_last_line(const Printed& error) { return contains(error.text, "HYDRA_FULL_ERROR=1"); }

bool shows_other_processes(const Printed& error, const Signature* signature) {
  const auto role = signature != nullptr ? signature->role : MessageRole::cause;
  if (error.source.key().empty() && is_hydras_last_line(error)) return false;
  const auto is_of_spawn = [](const Frame& frame) { return frame.function == "spawn_main"; };
  if (std::any_of(error.outermost.begin(), error.outermost.end(), is_of_spawn)) return true;
  return error.is_mixed || !error.source.key().empty() || !error.named_tasks.empty() || !error.named_ranks.empty() ||
         role == MessageRole::aftermath || is_complaint(role);
}

// A launcher, a shell or the scheduler says that a process or the job has ended.
bool is_report_of_ending(const Printed& error, const Reading& reading) {
  const auto* signature = reading.message.signature;
  return signature != nullptr && !error.source.rank &&
         (signature->role == MessageRole::aftermath || signature->cause == Cause::preempted ||
          (signature->ends && reading.weight < kWeightOfMention));
}

// From this line on, the work after an ending may be that of a process which has yet to end.
std::int64_t first_line_with_survivors(const WholeLog& log) {
  auto line = std::numeric_limits<std::int64_t>::max();
  if (log.is_of_one_rank) return line;
  if (log.has_ranks) return 0;
  for (const auto* error : log.errors) {
    const auto* signature = reading_of(*error).message.signature;
    const bool is_stop = is_stop_from_outside(signature) && error->error_type.empty();
    if (is_stop || shows_other_processes(*error, signature)) line = std::min(line, error->place.line);
  }
  return line;
}

bool is_another_launch(const WorkAfterEnding& work, bool may_have_survivors, bool is_appended) {
  const bool exceeds_buffer = work.bytes > kMostBufferedBytes;
  if (may_have_survivors) return exceeds_buffer && work.steps >= kLeastLaterSteps && work.duration >= kLongestExitOfJob;
  if (work.steps >= kLeastDatedSteps && work.duration >= kLongestExit) return true;
  return exceeds_buffer && (work.steps >= kLeastLaterSteps || work.redraws >= kLeastRedraws ||
                            work.lines >= (is_appended ? kLeastAppendedLines : kLeastLaterLines));
}

// Nothing of a job is left minutes after the scheduler has ended it. A leap of whole hours may be a change of time
// zone.
bool follows_end_of_job(const WorkAfterEnding& work, const WholeLog& log) {
  if (!work.pause || *work.pause < kLongestExit || work.lines < kLeastLinesOfNextJob) return false;
  if ((*work.pause + kLongestExit) % std::chrono::hours{1} < 2 * kLongestExit) return false;
  return std::any_of(log.errors.begin(), log.errors.end(), [&](const Printed* error) {
    return error->last.line == work.ending && mentions_any(error->text, "words-of-a-whole-job");
  });
}

std::vector<const Printed*> errors_of_last_launch(const std::vector<LogPlace>& starts, const WholeLog& log) {
  auto errors = log.errors;
  std::erase_if(errors, [&](const Printed* error) { return !starts.empty() && error->last.line < starts.back().line; });
  std::sort(errors.begin(), errors.end(), [](const auto* a, const auto* b) { return a->last.line < b->last.line; });
  return errors;
}

// Adds it unless there is one between `ending` and `last_line` already. Returns the line of whichever holds.
std::int64_t add_start(std::vector<LogPlace>& starts, const LogPlace& start, std::int64_t ending,
                       std::int64_t last_line) {
  auto next = std::upper_bound(starts.begin(), starts.end(), ending,
                               [](std::int64_t line, const LogPlace& one) { return line < one.line; });
  if (next == starts.end() || next->line > last_line) next = starts.insert(next, start);
  return next->line;
}

// What follows the last ending before that place, if it reaches the place. Else null.
const WorkAfterEnding* work_around(const WholeLog& log, const LogPlace& place) {
  const auto work = std::find_if(log.work.rbegin(), log.work.rend(),
                                 [&](const WorkAfterEnding& one) { return one.ending < place.line; });
  return work != log.work.rend() && work->last_line >= place.line ? &*work : nullptr;
}

LogPlace line_after(LogPlace place) {
  ++place.line;
  return place;
}

}  // namespace

std::string_view script_of(const Printed& error) {
  return error.outermost.empty() ? std::string_view{} : base_name(error.outermost.back().file);
}

bool follows_pause(const WholeLog& log, const LogPlace& start) {
  const auto* work = work_around(log, start);
  return work != nullptr && work->pause >= kLongestExit;
}

bool goes_on_in_time(const WholeLog& log, const LogPlace& start) {
  const auto* work = work_around(log, start);
  return work != nullptr && work->pause && !work->goes_back;
}

std::set<std::int64_t> add_starts_of_repeated_openings(std::vector<LogPlace>& starts, const WholeLog& log) {
  if (log.openings.empty()) return {};
  std::set<std::int64_t> reports;
  std::int64_t last_sign_of_others = 0;
  for (const auto* error : log.errors) {
    const auto reading = reading_of(*error);
    if (is_report_of_ending(*error, reading)) reports.insert({error->place.line, error->last.line});
    if (shows_other_processes(*error, reading.message.signature))
      last_sign_of_others = std::max(last_sign_of_others, error->last.line);
  }
  std::set<std::int64_t> confirmed;
  std::int64_t start = 0;
  for (const auto& opening : log.openings) {
    // Until a launcher has reported the failure, the lines may be those of a rank that started late or was buffered.
    const bool is_reported = reports.upper_bound(start) != reports.upper_bound(opening.ending);
    if (!is_reported && !log.is_of_one_rank && last_sign_of_others > opening.ending) continue;
    start = add_start(starts, opening.start, opening.ending, opening.last_line);
    if (opening.is_close) confirmed.insert(start);
  }
  return confirmed;
}

std::int64_t add_starts_of_later_work(std::vector<LogPlace>& starts, const WholeLog& log) {
  if (log.work.empty()) return 0;
  const auto first_with_survivors = first_line_with_survivors(log);
  std::int64_t confirmed = 0;
  for (const auto& work : log.work) {
    if (!is_another_launch(work, work.ending >= first_with_survivors, log.is_appended) &&
        !follows_end_of_job(work, log))
      continue;
    confirmed = add_start(starts, work.start, work.ending, work.last_line);
  }
  return confirmed;
}

void add_starts_after_lone_deaths(std::vector<LogPlace>& starts, const WholeLog& log) {
  if (log.has_ranks && !log.is_of_one_rank) return;
  std::vector<const Printed*> deaths;
  for (const auto* error : errors_of_last_launch(starts, log)) {
    const auto reading = reading_of(*error);
    if (!log.is_of_one_rank && shows_other_processes(*error, reading.message.signature)) return;
    if (reading.is_uncaught || is_hydras_last_line(*error)) deaths.push_back(error);
  }
  for (std::size_t next = 1; next < deaths.size(); ++next) {
    const auto* before = deaths[next - 1];
    const auto script = script_of(*deaths[next]);
    // A program prints no traceback when it refuses its arguments or is killed.
    const auto* signature = reading_of(*deaths[next]).message.signature;
    const bool lacks_traceback = log.is_appended && (contains(deaths[next]->text, kRefusal) ||
                                                     (signature != nullptr && signature->cause == Cause::killed));
    if ((script.empty() && !lacks_traceback) || deaths[next]->place.line <= before->last.line) continue;
    // Another script may be a later stage that fails for lack of the first, unless launches add to this file.
    if (log.is_appended || script == script_of(*before)) starts.push_back(line_after(before->last));
  }
}

void add_starts_after_deaths_of_a_rank(std::vector<LogPlace>& starts, const WholeLog& log) {
  std::map<std::string, const Printed*> deaths;  // by source
  const Printed* report = nullptr;
  for (const auto* error : errors_of_last_launch(starts, log)) {
    const auto reading = reading_of(*error);
    if (is_report_of_ending(*error, reading)) report = error;
    if (!error->source.rank || error->source.local || !error->has_traceback || !reading.is_uncaught ||
        (reading.message.signature != nullptr && reading.message.signature->role != MessageRole::cause))
      continue;
    const auto* before = std::exchange(deaths[error->source.key()], error);
    if (before == nullptr || before->error_type == error->error_type || script_of(*before) != script_of(*error) ||
        before->last.line >= error->place.line)
      continue;
    const bool is_reported =
        report != nullptr && report->last.line > before->last.line && report->last.line < error->place.line;
    starts.push_back(line_after((is_reported ? report : before)->last));
    deaths = {{error->source.key(), error}};
  }
}

void add_start_of_edited_script(std::vector<LogPlace>& starts, const WholeLog& log) {
  const auto errors = errors_of_last_launch(starts, log);
  const auto is_of_syntax = [](const Printed* error) {
    return !error->frames.empty() && is_error_of_syntax(error->error_type);
  };
  const auto broken = std::find_if(errors.rbegin(), errors.rend(), is_of_syntax);
  if (broken == errors.rend()) return;
  const auto script = base_name((*broken)->frames.front().file);
  const auto ran = std::find_if(broken, errors.rend(), [&](const Printed* error) {
    return !is_of_syntax(error) && script_of(*error) == script && error->last.line < (*broken)->place.line;
  });
  if (ran != errors.rend()) starts.push_back(line_after((*ran)->last));
}

void add_start_after_refused_arguments(std::vector<LogPlace>& starts, const WholeLog& log) {
  const Printed* refusal = nullptr;
  for (const auto* error : errors_of_last_launch(starts, log)) {
    if (error->error_type.empty() && contains(error->text, kRefusal)) refusal = error;
    if (refusal == nullptr || refusal->last.line >= error->place.line || script_of(*error).empty()) continue;
    if (refusal->text.starts_with(std::string{script_of(*error)} + ": "))
      return starts.push_back(line_after(refusal->last));
  }
}

}  // namespace rankwatch
