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

bool has_worked_without_trouble(const std::vector<const Printed*>& errors, const LogPlace& start, const LogPlace& end) {
  bool has_worked = end.steps - start.steps >= kLeastSteps;
  for (const auto* error : errors) {
    if (error->place.line < start.line) continue;
    const auto* signature = reading_of(*error).message.signature;
    const auto role = signature != nullptr ? signature->role : MessageRole::cause;
    const bool is_harmless = role == MessageRole::noise || role == MessageRole::success || role == MessageRole::clue ||
                             role == MessageRole::waiting;
    if (!is_harmless) return false;
    has_worked |= role == MessageRole::success;
  }
  return has_worked;
}

bool fail_alike(const OwnReason& a, const OwnReason& b) {
  // A script whose every job is cancelled has still been cancelled last.
  return a.error != nullptr && a.weight >= kWeightOfLogged && a.signature == b.signature &&
         letters_of(a.error->text) == letters_of(b.error->text);
}

}  // namespace

void LaunchFinder::start_at(const LogPlace& place) {
  starts_.push_back(place);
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
  if (is_same_moment && !starts_.empty() && opening.line < std::min(starts_.back().line, last_ending))
    starts_.pop_back();
  if (starts) start_at(place);
  if (second && opening.second_of_day && !is_same_moment && !starts_.empty() && opening.line < starts_.back().line)
    last_dated_start_ = starts_.back().line;
  opening = {opening.count + 1, place.line, second};
  return starts;
}

std::optional<EarlierLaunches> LaunchFinder::choose(const std::vector<const Printed*>& errors,
                                                    const LogPlace& end) const {
  if (starts_.empty()) return std::nullopt;
  std::vector<OwnReason> reasons(starts_.size() + 1);
  for (const auto* error : errors) {
    const auto next = std::upper_bound(starts_.begin(), starts_.end(), error->place.line,
                                       [](std::int64_t line, const LogPlace& start) { return line < start.line; });
    auto& reason = reasons[next - starts_.begin()];
    if (const auto reading = reading_of(*error); is_reason(reading) && reading.weight > reason.weight)
      reason = {error, reading.weight, reading.message.signature};
  }
  // A stage of a script may fail only because the stage before it has left no file.
  const auto is_own = [&](std::size_t launch) {
    const auto* error = reasons[launch].error;
    return error != nullptr && !mentions_any(error->text, "words-of-a-missing-file");
  };
  auto judged = starts_.size();
  // Without time stamps, a part that shows no trouble may be another rank's log of the launch that failed.
  if (last_dated_start_ != starts_.back().line || !has_worked_without_trouble(errors, starts_.back(), end)) {
    while (judged > 0 && (!is_own(judged) || fail_alike(reasons[judged - 1], reasons[judged]))) --judged;
  }
  const auto earlier = std::find_if(reasons.rend() - static_cast<std::ptrdiff_t>(judged), reasons.rend(),
                                    [](const OwnReason& reason) { return reason.error != nullptr; });
  if (judged == 0) return std::nullopt;
  return EarlierLaunches{starts_[judged - 1], static_cast<int>(judged),
                         earlier != reasons.rend() ? earlier->error->text : ""};
}

}  // namespace rankwatch
