#include "diagnostics/import/launch_finder.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "diagnostics/knowledge/names.h"
#include "diagnostics/knowledge/signatures.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostOpenings = 16;
constexpr std::size_t kMostOpeningsWithLaunchers = 4096;
constexpr std::size_t kMostLaunches = 100000;
constexpr std::size_t kLeastLetters = 12;
constexpr std::int64_t kLeastSteps = 10;
constexpr std::int64_t kLeastLines = 10;
constexpr std::int64_t kLinesThatOutliveAnError = 300;
constexpr int kSecondsOfQuietLaunch = 300;

// The error of a launch that says most about why it failed.
struct OwnReason {
  const Printed* error = nullptr;
  int weight = 0;
  const Signature* signature = nullptr;
};

bool is_reason(const Reading& reading) {
  const auto* signature = reading.message.signature;
  if (signature == nullptr) return reading.weight >= kWeightOfRaised;
  // A launcher kills the ranks that are left, so a rank's death by a signal may follow from an earlier error.
  const bool is_named_death = signature->cause == Cause::killed && reading.weight >= kWeightOfMention - 2;
  return signature->role == MessageRole::cause &&
         (is_stop_from_outside(signature) || reading.weight >= kWeightOfLogged || is_named_death);
}

using Errors = std::vector<const Printed*>;

std::int64_t lines_between(const LogPlace& first, const LogPlace& last) {
  return last.steps - first.steps + last.plain_lines - first.plain_lines;
}

// A launch without a line of success or ten steps needs more lines than `enough_lines`.
bool got_further_without_trouble(const Errors& errors, const LogPlace& start, const LogPlace& end,
                                 std::int64_t enough_lines) {
  bool got_further = end.steps - start.steps >= kLeastSteps || lines_between(start, end) > enough_lines;
  for (const auto* error : errors) {
    if (error->last.line < start.line || error->place.line > end.line) continue;
    const auto reading = reading_of(*error);
    const auto* signature = reading.message.signature;
    const auto role = signature != nullptr ? signature->role : MessageRole::cause;
    const bool is_trouble =
        is_complaint(role) || role == MessageRole::aftermath || reading.is_uncaught || is_reason(reading);
    const bool was_outlived = !reading.is_uncaught && lines_between(error->last, end) > kLinesThatOutliveAnError;
    if (is_trouble && !was_outlived) return false;
    got_further |= role == MessageRole::success;
  }
  return got_further;
}

// Whether the scheduler says between the two places that the whole job has ended.
bool ends_whole_job(const Errors& errors, const LogPlace& from, const LogPlace& to) {
  return std::any_of(errors.begin(), errors.end(), [&](const Printed* error) {
    return error->last.line >= from.line && error->last.line < to.line &&
           (mentions_any(error->text, "words-of-a-whole-job") ||
            starts_with_listed(error->text, "first-words-of-a-whole-job"));
  });
}

// Whether a launcher reports a failure after that place.
bool has_report_after(const Errors& errors, const LogPlace& start) {
  return std::any_of(errors.begin(), errors.end(), [&](const Printed* error) {
    if (error->place.line < start.line) return false;
    const auto* signature = reading_of(*error).message.signature;
    return signature != nullptr && signature->ends && signature->cause == Cause::unknown;
  });
}

const Printed* last_traceback_before(const Errors& errors, const LogPlace& start) {
  const Printed* last = nullptr;
  for (const auto* error : errors) {
    if (error->has_traceback && error->place.line < start.line &&
        (last == nullptr || last->place.line < error->place.line))
      last = error;
  }
  return last;
}

bool fail_alike(const OwnReason& a, const OwnReason& b) {
  // A script whose every job is cancelled has still been cancelled last.
  return a.error != nullptr && a.weight >= kWeightOfLogged && a.signature == b.signature &&
         letters_of(a.error->text) == letters_of(b.error->text);
}

}  // namespace

void LaunchFinder::start_at(const LogPlace& place) {
  starts_.push_back(place);
  failed_hosts_.clear();
  for (auto& [key, opening] : openings_) opening.count = 0;
}

bool LaunchFinder::read(std::string_view whole, const TaggedLine& line, const LogPlace& place, std::int64_t last_ending,
                        std::int64_t last_traceback) {
  const bool has_ended = last_ending > (starts_.empty() ? 0 : starts_.back().line) && starts_.size() < kMostLaunches;
  const bool is_launchers = mentions_any(line.text, "first-lines-of-launchers");
  // What failed before srun or a launcher printed anything was another command of the script.
  const bool is_first_task = line.source.task && !std::exchange(has_tasks_, true);
  const bool is_first_launcher = is_launchers && !std::exchange(has_launcher_, true) && !has_tasks_;
  bool starts = has_ended && (is_first_task || is_first_launcher);

  const bool may_open = is_launchers ? openings_.size() < kMostOpeningsWithLaunchers
                                     : last_ending == 0 && openings_.size() < kMostOpenings;
  const auto letters = letters_of(line.text);
  auto source = line.source;
  source.pid = source.pid != 0 ? 1 : 0;  // a worker has another pid in each launch, but is not its driver
  const auto key = source.key() + letters;
  const bool is_opening = letters.size() >= kLeastLetters && (may_open || openings_.contains(key));
  if (!is_opening) {
    if (starts) start_at(place);
    return starts;
  }

  auto& opening = openings_[key];
  const auto second = second_of_day(whole, line.text);
  const bool is_at_once = is_same_moment(second, opening.second_of_day);
  // A line that several ranks print may come once more from one that started late.
  // The log's first line has a count of 0 if the present launch was recognised only at a later line.
  const bool is_once_a_launch =
      opening.count == 1 || (is_launchers && opening.count > 0) || (opening.is_first && opening.count == 0);
  starts |= has_ended && last_ending > opening.line && is_once_a_launch && !is_at_once;
  // A program may catch its last error, print it and leave. Then only its first line, at a later time, shows a start.
  // If that line has no time stamp, as "Loading modules", the next opening line that has one gives the time.
  const bool follows_first_line = opening.is_first || (opening.count == 1 && latest_first_line_ > last_traceback);
  starts |= follows_first_line && second && opening.second_of_day && !is_at_once && last_traceback > opening.line &&
            starts_.size() < kMostLaunches;
  // A launch that succeeds has no ending, so the launcher's first line, minutes later, must show the next one.
  starts |= is_launchers && last_ending > 0 && second && opening.second_of_day &&
            std::abs(*second - *opening.second_of_day) >= kSecondsOfQuietLaunch && starts_.size() < kMostLaunches;
  has_other_node_ |= is_at_once && opening.line < last_ending;
  if (is_at_once && !starts_.empty() && opening.line < std::min(starts_.back().line, last_ending)) starts_.pop_back();
  if (starts) start_at(place);
  if (second && opening.second_of_day && !is_at_once && !starts_.empty() && opening.line < starts_.back().line) {
    last_dated_start_ = starts_.back().line;
    if (opening.is_first && std::abs(*second - *opening.second_of_day) >= kSecondsOfQuietLaunch)
      last_late_start_ = last_dated_start_;
  }
  opening = {opening.is_first || openings_.size() == 1, opening.count + 1, place.line, second};
  if (opening.is_first) latest_first_line_ = place.line;
  return starts;
}

bool LaunchFinder::read_table_of_failures(std::string_view text, const LogPlace& place) {
  static const RE2 host_line{R"(^ *host +: (\S+))", RE2::Latin1};
  is_in_root_cause_ |= text.starts_with("Root Cause (first observed failure)");
  if (!is_in_root_cause_) return false;
  if (text.starts_with("=====")) {
    is_in_root_cause_ = false;
    end_of_table_ = place;
    ++end_of_table_.line;
    return true;
  }
  std::string host;
  if (starts_.size() >= kMostLaunches || !RE2::PartialMatch({text.data(), text.size()}, host_line, &host)) return false;
  if (failed_hosts_.contains(host) && end_of_table_.line > (starts_.empty() ? 0 : starts_.back().line))
    start_at(end_of_table_);
  if (failed_hosts_.size() < kMostOpeningsWithLaunchers) failed_hosts_.insert(host);
  return false;
}

std::optional<EarlierLaunches> LaunchFinder::choose(WholeLog log) const {
  const auto& errors = log.errors;
  log.has_ranks |= has_other_node_;
  auto starts = starts_;
  const auto repeating = add_starts_of_repeated_openings(starts, log);
  const auto start_of_work = add_starts_of_later_work(starts, log);
  add_starts_after_lone_deaths(starts, log);
  add_starts_after_deaths_of_a_rank(starts, log);
  add_start_of_edited_script(starts, log);
  if (starts.empty()) return std::nullopt;
  std::vector<OwnReason> reasons(starts.size() + 1);
  for (const auto* error : errors) {
    const auto next = std::upper_bound(starts.begin(), starts.end(), error->place.line,
                                       [](std::int64_t line, const LogPlace& start) { return line < start.line; });
    auto& reason = reasons[next - starts.begin()];
    const auto reading = reading_of(*error);
    // A worker's error may be all that a launch shows.
    const bool is_of_worker = error->has_traceback && reading.message.signature == nullptr && next != starts.begin() &&
                              repeating.contains(std::prev(next)->line);
    if ((is_reason(reading) || is_of_worker) && reading.weight > reason.weight)
      reason = {error, reading.weight, reading.message.signature};
  }
  // A stage of a script may fail only because the stage before it has left no file.
  const auto is_own = [&](std::size_t launch) {
    const auto* error = reasons[launch].error;
    if (error != nullptr && !mentions_any(error->text, "words-of-a-missing-file")) return true;
    const auto& before = reasons[launch - 1];
    if (before.error == nullptr || !repeating.contains(starts[launch - 1].line)) return false;
    if (error == nullptr) return is_stop_from_outside(before.signature) && has_report_after(errors, starts[launch - 1]);
    return before.error->outermost.empty() || script_of(*before.error) == script_of(*error);
  };
  auto judged = starts.size();
  const auto start_before = judged > 1 ? starts[judged - 2] : LogPlace{};
  const auto* failure = reasons[judged - 1].error;
  const bool has_worked = start_of_work == starts.back().line || repeating.contains(starts.back().line);
  const bool has_paused = follows_pause(log, starts.back()) || last_late_start_ == starts.back().line;
  const auto lines_to_failure = lines_between(start_before, failure != nullptr ? failure->place : starts.back());
  const auto enough_lines = has_worked ? -1 : std::max(has_paused ? 0 : lines_to_failure, kLeastLines);
  // Among several nodes' logs, a part without trouble may be of the launch that failed, unless it surely came later.
  const bool came_later = !has_other_node_ || log.is_appended || has_worked || has_paused ||
                          last_dated_start_ == starts.back().line ||
                          ends_whole_job(errors, start_before, starts.back());
  if (!came_later || !got_further_without_trouble(errors, starts.back(), log.end, enough_lines)) {
    // What came before a launch that went well is not why a later one has failed.
    const auto follows_success = [&](std::size_t launch) {
      return launch > 1 &&
             got_further_without_trouble(errors, starts[launch - 2], starts[launch - 1], kLinesThatOutliveAnError);
    };
    while (judged > 0 && (!is_own(judged) || fail_alike(reasons[judged - 1], reasons[judged])) &&
           !follows_success(judged))
      --judged;
  }
  const auto earlier = std::find_if(reasons.rend() - static_cast<std::ptrdiff_t>(judged), reasons.rend(),
                                    [](const OwnReason& reason) { return reason.error != nullptr; });
  if (judged == 0) return std::nullopt;
  const auto* error = earlier != reasons.rend() ? earlier->error : last_traceback_before(errors, starts[judged - 1]);
  return EarlierLaunches{starts[judged - 1], static_cast<int>(judged), error != nullptr ? error->text : ""};
}

}  // namespace rankwatch
