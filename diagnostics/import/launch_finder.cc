#include "diagnostics/import/launch_finder.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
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
constexpr int kSecondsBetweenLaunches = 20;

std::string letters_of(std::string_view text) {
  std::string letters;
  for (const unsigned char byte : text.substr(0, 160)) {
    if (std::isalpha(byte) != 0) letters += static_cast<char>(byte);
  }
  return letters;
}

std::optional<int> second_of_day(std::string_view line) {
  static const RE2 stamp{R"((\d\d):(\d\d):(\d\d))", RE2::Latin1};
  int hours = 0;
  int minutes = 0;
  int seconds = 0;
  if (!RE2::PartialMatch({line.data(), std::min<std::size_t>(line.size(), 80)}, stamp, &hours, &minutes, &seconds))
    return std::nullopt;
  return (hours * 60 + minutes) * 60 + seconds;
}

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
  const bool is_from_outside = signature->blames == Signature::Blames::none &&
                               (signature->cause == Cause::killed || signature->cause == Cause::preempted);
  const bool is_named_death = signature->cause == Cause::killed && reading.weight >= kWeightOfMention - 1;
  return signature->role == MessageRole::cause &&
         (is_from_outside || reading.weight >= kWeightOfLogged || is_named_death);
}

using Errors = std::vector<const Printed*>;

std::int64_t lines_between(const LogPlace& first, const LogPlace& last) {
  return last.steps - first.steps + last.plain_lines - first.plain_lines;
}

// `lines_to_failure` is how much the launch before it had printed when it failed.
bool got_further_without_trouble(const Errors& errors, const LogPlace& start, const LogPlace& end,
                                 std::int64_t lines_to_failure) {
  bool got_further =
      end.steps - start.steps >= kLeastSteps || lines_between(start, end) > std::max(lines_to_failure, kLeastLines);
  for (const auto* error : errors) {
    if (error->place.line < start.line) continue;
    const auto reading = reading_of(*error);
    const auto* signature = reading.message.signature;
    const auto role = signature != nullptr ? signature->role : MessageRole::cause;
    const bool is_trouble = role == MessageRole::peer_gone || role == MessageRole::timed_out ||
                            role == MessageRole::aftermath || reading.is_uncaught || is_reason(reading);
    if (is_trouble) return false;
    got_further |= role == MessageRole::success;
  }
  return got_further;
}

// A process dies once. So in a launch without a sign of other processes, each uncaught error ends a launch of its own.
// Another script may be a later stage that fails for lack of the first, unless the file is one that launches add to.
void add_starts_after_lone_deaths(std::vector<LogPlace>& starts, const Errors& errors, bool is_appended) {
  const auto from = starts.empty() ? 0 : starts.back().line;
  Errors deaths;
  for (const auto* error : errors) {
    if (error->last.line < from) continue;
    const auto reading = reading_of(*error);
    const auto* signature = reading.message.signature;
    const auto role = signature != nullptr ? signature->role : MessageRole::cause;
    const bool shows_others = !error->source.key().empty() || !error->named_tasks.empty() ||
                              !error->named_ranks.empty() || role == MessageRole::aftermath ||
                              role == MessageRole::peer_gone || role == MessageRole::timed_out;
    if (shows_others) return;
    if (reading.is_uncaught) deaths.push_back(error);
  }
  std::sort(deaths.begin(), deaths.end(), [](const auto* a, const auto* b) { return a->last.line < b->last.line; });
  const auto script_of = [](const Printed* error) {
    return error->outermost.empty() ? std::string_view{} : base_name(error->outermost.back().file);
  };
  for (std::size_t next = 1; next < deaths.size(); ++next) {
    const auto* before = deaths[next - 1];
    const auto script = script_of(deaths[next]);
    if (script.empty() || deaths[next]->place.line <= before->last.line) continue;
    if (!is_appended && script != script_of(before)) continue;
    starts.push_back(before->last);
    ++starts.back().line;
  }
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

bool LaunchFinder::read(std::string_view whole, const TaggedLine& line, const LogPlace& place,
                        std::int64_t last_ending) {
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
  const auto second = second_of_day(whole);
  const bool is_same_moment =
      second && opening.second_of_day && std::abs(*second - *opening.second_of_day) < kSecondsBetweenLaunches;
  // A line that several ranks print may come once more from one that started late.
  const bool is_once_a_launch = opening.count == 1 || (is_launchers && opening.count > 0);
  starts |= has_ended && last_ending > opening.line && is_once_a_launch && !is_same_moment;
  has_other_node_ |= is_same_moment && opening.line < last_ending;
  if (is_same_moment && !starts_.empty() && opening.line < std::min(starts_.back().line, last_ending))
    starts_.pop_back();
  if (starts) start_at(place);
  if (second && opening.second_of_day && !is_same_moment && !starts_.empty() && opening.line < starts_.back().line)
    last_dated_start_ = starts_.back().line;
  opening = {opening.count + 1, place.line, second};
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

std::optional<EarlierLaunches> LaunchFinder::choose(const std::vector<const Printed*>& errors,
                                                    const WholeLog& log) const {
  auto starts = starts_;
  if (!log.has_ranks && !has_other_node_) add_starts_after_lone_deaths(starts, errors, log.is_appended);
  if (starts.empty()) return std::nullopt;
  std::vector<OwnReason> reasons(starts.size() + 1);
  for (const auto* error : errors) {
    const auto next = std::upper_bound(starts.begin(), starts.end(), error->place.line,
                                       [](std::int64_t line, const LogPlace& start) { return line < start.line; });
    auto& reason = reasons[next - starts.begin()];
    if (const auto reading = reading_of(*error); is_reason(reading) && reading.weight > reason.weight)
      reason = {error, reading.weight, reading.message.signature};
  }
  // A stage of a script may fail only because the stage before it has left no file.
  const auto is_own = [&](std::size_t launch) {
    const auto* error = reasons[launch].error;
    return error != nullptr && !mentions_any(error->text, "words-of-a-missing-file");
  };
  auto judged = starts.size();
  const auto start_before = judged > 1 ? starts[judged - 2] : LogPlace{};
  const auto* failure = reasons[judged - 1].error;
  const auto lines_to_failure = lines_between(start_before, failure != nullptr ? failure->place : starts.back());
  // A part that shows no trouble may be another rank's log of the launch that failed, unless it surely came later.
  const bool came_later = log.is_appended || last_dated_start_ == starts.back().line ||
                          std::any_of(errors.begin(), errors.end(), [&](const Printed* error) {
                            return error->last.line >= start_before.line && error->last.line < starts.back().line &&
                                   mentions_any(error->text, "words-of-a-whole-job");
                          });
  if (!came_later || !got_further_without_trouble(errors, starts.back(), log.end, lines_to_failure)) {
    while (judged > 0 && (!is_own(judged) || fail_alike(reasons[judged - 1], reasons[judged]))) --judged;
  }
  const auto earlier = std::find_if(reasons.rend() - static_cast<std::ptrdiff_t>(judged), reasons.rend(),
                                    [](const OwnReason& reason) { return reason.error != nullptr; });
  if (judged == 0) return std::nullopt;
  return EarlierLaunches{starts[judged - 1], static_cast<int>(judged),
                         earlier != reasons.rend() ? earlier->error->text : ""};
}

}  // namespace rankwatch
