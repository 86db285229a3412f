#include "diagnostics/import/opening_tracker.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "common/base/text.h"
#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::size_t kTextWithStamp = 40;
constexpr int kSecondsBetweenLaunches = 20;
constexpr std::size_t kLeastComparedLetters = 3;
constexpr std::size_t kComparedLetters = 20;  // the name of a run or a file may follow them
constexpr std::size_t kMostOpeningLines = 1024;
constexpr std::size_t kMostRepetitions = 100000;
constexpr int kLinesOfOpening = 60;
constexpr std::size_t kFirstLines = 4;
constexpr int kLeastRepeatedLines = 3;
constexpr int kLeastLinesWithoutFirst = 6;
constexpr int kLinesOfCloseRepetition = 8;
constexpr std::int64_t kStepsOfOpening = 10;

// A job's script may print the same tables, facts and commands before and after its program, and so may the scheduler.
// Indented lines may be the details of an error.
bool may_be_in_epilogue(std::string_view text) {
  static const RE2 line{R"(^(?:[|+\t]|  |[\w ()/.-]{1,24}(?:: | *= ?)\s*\S*$|[A-Z][a-z]{2} [A-Z][a-z]{2} +\d))",
                        RE2::Latin1};
  return RE2::PartialMatch({text.data(), text.size()}, line) || starts_with_listed(text, "first-words-of-lmod");
}

}  // namespace

std::string letters_of(std::string_view text) {
  std::string letters;
  for (const unsigned char byte : text.substr(0, 160)) {
    if (std::isalpha(byte) != 0) letters += static_cast<char>(byte);
  }
  return letters;
}

// A time further on in the text is no stamp. It may be the same in each launch, as that of Python's build is.
std::optional<int> second_of_day(std::string_view line, std::string_view text) {
  static const RE2 stamp{R"((\d\d):(\d\d):(\d\d))", RE2::Latin1};
  int hours = 0;
  int minutes = 0;
  int seconds = 0;
  const auto start = line.substr(0, line.size() - std::min(line.size(), text.size()) + kTextWithStamp);
  if (!RE2::PartialMatch({start.data(), start.size()}, stamp, &hours, &minutes, &seconds)) return std::nullopt;
  return (hours * 60 + minutes) * 60 + seconds;
}

bool is_same_moment(std::optional<int> a, std::optional<int> b) {
  return a && b && std::abs(*a - *b) < kSecondsBetweenLaunches;
}

bool OpeningTracker::add(std::string_view whole, const TaggedLine& line, const LogPlace& place,
                         std::int64_t last_ending) {
  if (candidate_.opening.ending != last_ending) candidate_ = {.opening = {.ending = last_ending}};
  auto& [opening, known_lines, new_lines, has_first_line, is_of_same_launch, is_found] = candidate_;
  const bool is_past_opening =
      known_lines + new_lines >= kLinesOfOpening || place.steps - opening.start.steps >= kStepsOfOpening;
  // Ray holds back its workers' repeated lines, and prints them when the job ends.
  if ((is_found && is_past_opening) || contains(line.text, " [repeated ") || may_be_in_epilogue(line.text))
    return false;
  // Python's warnings start with long paths, which are much alike.
  const auto folder = line.text.starts_with('/') ? line.text.rfind('/', line.text.find(' ')) : 0;
  const auto letters = letters_of(line.text.substr(folder)).substr(0, kComparedLetters);
  if (letters.size() < kLeastComparedLetters) return false;

  const auto known = lines_.find(letters);
  if (known == lines_.end()) {
    new_lines += is_found || known_lines > 0 ? 1 : 0;
    if (is_found && lines_.size() < kMostOpeningLines) {
      newest_ = place.line;
      lines_.emplace(letters, Line{lines_.size() < kFirstLines, second_of_day(whole, line.text), last_ending, newest_});
    }
  } else if (std::exchange(known->second.seen_after, last_ending) != last_ending) {
    const auto second = second_of_day(whole, line.text);
    is_of_same_launch |= is_same_moment(std::exchange(known->second.second_of_day, second), second);
    has_first_line |= known->second.is_among_first;
    if (known_lines++ == 0) opening.start = place;
    opening.last_line = place.line;
  }
  opening.is_close = known_lines >= kLinesOfCloseRepetition || known_lines >= new_lines;
  if (is_found) {
    if (!found_.empty() && found_.back().ending == last_ending) found_.back() = opening;
    return false;
  }
  const auto needed =
      has_first_line ? std::clamp<std::int64_t>(std::ssize(lines_), 2, kLeastRepeatedLines) : kLeastLinesWithoutFirst;
  is_found = known_lines >= needed && !is_of_same_launch && found_.size() < kMostRepetitions;
  if (is_found) found_.push_back(opening);
  return is_found;
}

void OpeningTracker::forget_lines_after(std::int64_t line) {
  if (newest_ <= line) return;
  newest_ = line;
  std::erase_if(lines_, [&](const auto& entry) { return entry.second.first_seen > line; });
}

}  // namespace rankwatch
