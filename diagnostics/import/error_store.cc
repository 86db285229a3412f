#include "diagnostics/import/error_store.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "common/base/strf.h"
#include "common/base/text.h"

namespace rankwatch {
namespace {

// A job may print a progress bar or two between the lines of its loss.
constexpr std::int64_t kStepsWithinARow = 2;
constexpr int kRepeatsThatAreNews = 32;
constexpr std::int64_t kLinesAround = 2;
constexpr std::size_t kLongestLineAround = 200;
constexpr std::size_t kMostAlikeInLog = 4096;
constexpr std::size_t kMostAlikeInStream = 16;

std::string key_of(const Printed& printed, const Reading& reading) {
  auto key = strf("{} {} {} {} {} {}", printed.source.key(), static_cast<const void*>(reading.message.signature),
                  printed.error_type, printed.frames.empty() ? reading.weight : printed.frames.front().line,
                  reading.is_uncaught, printed.raised_on ? std::to_string(*printed.raised_on) : "");
  for (const auto& [name, value] : reading.message.named) key += " " + value;
  return key;
}

}  // namespace

std::size_t ErrorStore::keep(Printed printed, const Reading& reading) {
  const auto key = key_of(printed, reading);
  // An error that comes again after a different one has ended a process may be of a later launch.
  const bool is_lone_death =
      is_log_ && reading.is_uncaught && printed.has_traceback && !printed.is_mixed && printed.source.key().empty();
  if (is_lone_death && std::exchange(key_of_last_death_, key) != key) by_key_.erase(key);
  const auto same = by_key_.find(key);
  if (same == by_key_.end()) {
    const auto index = make_room(reading.message.signature);
    by_key_[keys_[index] = key] = index;
    store(index, std::move(printed));
    return index;
  }
  auto& earlier = errors_[same->second];
  // If the job has worked since the error last came, the repetition is the one that may matter.
  if (printed.place.steps > earlier.last.steps + kStepsWithinARow) {
    printed.number = earlier.number;
    printed.count = earlier.count + 1;
    earlier = std::move(printed);
    add_lines_before(same->second);
  } else {
    earlier.last = printed.place;
    earlier.is_mixed |= printed.is_mixed;
    ++earlier.count;
    ++earlier.in_a_row;
  }
  changed_.insert(same->second);
  has_news_ |= earlier.count <= kRepeatsThatAreNews || reading.is_uncaught;
  return same->second;
}

void ErrorStore::replace(std::size_t index, Printed printed, const Reading& reading) {
  by_key_.erase(keys_[index]);
  by_key_[keys_[index] = key_of(printed, reading)] = index;
  store(index, std::move(printed));
}

bool ErrorStore::shows_several_failures() const {
  int failures = 0;
  for (const auto& [key, index] : by_key_) {
    const auto& error = errors_[index];
    if (error.source.names_process()) continue;
    const auto reading = reading_of(error);
    if (reading.message.signature != nullptr && is_complaint(reading.message.signature->role)) return true;
    if (error.has_traceback && !error.in_thread) failures += error.count;
  }
  return failures > 1;
}

std::size_t ErrorStore::make_room(const Signature* signature) {
  auto& alike = by_signature_[signature];
  if (alike.size() < (is_log_ ? kMostAlikeInLog : kMostAlikeInStream)) {
    errors_.emplace_back();
    keys_.emplace_back();
    return alike.emplace_back(errors_.size() - 1);
  }
  const auto middle = alike.begin() + static_cast<std::ptrdiff_t>(alike.size() / 2);
  std::rotate(middle, middle + 1, alike.end());
  by_key_.erase(keys_[alike.back()]);
  return alike.back();
}

void ErrorStore::store(std::size_t index, Printed printed) {
  printed.number = static_cast<int>(index);
  errors_[index] = std::move(printed);
  if (errors_[index].around.empty()) add_lines_before(index);
  changed_.insert(index);
  has_news_ = true;
}

void ErrorStore::note_new_reason(std::size_t index) {
  changed_.insert(index);
  has_news_ |= errors_[index].count <= kRepeatsThatAreNews;
}

void ErrorStore::add_lines_before(std::size_t index) {
  if (!is_log_) return;
  auto& error = errors_[index];
  // The frames of a traceback say more than its last two lines, but an assertion may have no other message.
  for (const auto& line : latest_lines_) {
    const auto distance = error.place.line - line.place.line;
    const bool adds = !error.has_traceback || (error.text == "AssertionError" && contains(line.text, " assert "));
    if (adds && !line.text.empty() && distance > 0 && distance <= 2 * kLinesAround) error.around.push_back(line);
  }
  awaits_lines_ = index;
}

void ErrorStore::pass(std::string_view line, const LogPlace& place) {
  // A progress bar redraws its line, and only the last state counts.
  if (latest_lines_.back().place.line != place.line) std::swap(latest_lines_.front(), latest_lines_.back());
  latest_lines_.back().place = place;
  latest_lines_.back().text.assign(line.substr(0, kLongestLineAround));
  if (!awaits_lines_) return;
  auto& error = errors_[*awaits_lines_];
  const auto distance = place.line - error.place.line;
  if (distance > kLinesAround) return awaits_lines_.reset();
  if (distance > 0 && (error.around.empty() || error.around.back().place.line < place.line))
    error.around.push_back(latest_lines_.back());
}

std::vector<Printed> ErrorStore::take_changed() {
  std::vector<Printed> changed;
  for (const auto index : std::exchange(changed_, {})) changed.push_back(errors_[index]);
  has_news_ = false;
  return changed;
}

}  // namespace rankwatch
