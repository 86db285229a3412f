#include "diagnostics/import/last_words.h"

#include <re2/re2.h>

#include <utility>

#include "common/base/text.h"
#include "diagnostics/import/error_lines.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestUnknownError = 400;
constexpr std::int64_t kLinesToEnding = 30;  // from a process's last words to its launcher's report
constexpr std::int64_t kLinesOfMessage = 5;  // after its first

// A logger puts its time stamp or its level in front of a message's first line only.
bool continues_message(const Printed& message, std::string_view line, const LogPlace& place) {
  static const RE2 opening{R"(^\W*(?:\d|[IWE]\d{4}|INFO|WARN|DEBUG))", RE2::Latin1};
  return place.line - message.place.line <= kLinesOfMessage && place.steps == message.place.steps &&
         (message.text.ends_with(':') || trim(line).starts_with("Caused by: ")) &&
         !RE2::PartialMatch({line.data(), line.size()}, opening) && !is_part_of_traceback(message.text);
}

}  // namespace

void LastWords::add_message(Printed message) {
  // Each rank may print the same words.
  if (latest_ && latest_->text == message.text && message.place.line - latest_->place.line <= kLinesOfMessage &&
      latest_->source.key() == message.source.key())
    message.count += latest_->count;
  at_end_ = latest_ = std::move(message);
}

void LastWords::add_unknown_error(std::string_view text, const LogPlace& place) {
  unknown_error_ = LogLine{place, shortened(trim(text), kLongestUnknownError)};
}

bool LastWords::pass(std::string_view line, const LogPlace& place) {
  if (!at_end_ || place.line <= at_end_->place.line || is_closing_line(line)) return at_end_.has_value();
  if (!continues_message(*at_end_, line, place)) {
    at_end_.reset();
  } else if (at_end_->reason.empty()) {
    at_end_->take_reason(LogLine{place, shortened(trim(printable(line)), kLongestUnknownError)});
  }
  return at_end_.has_value();
}

std::optional<Printed> LastWords::take_at_end() { return std::exchange(at_end_, std::nullopt); }

// The errors of a rank's victims may come between its last words and the report.
std::optional<Printed> LastWords::take_before(const LogPlace& report, std::int64_t last_ending) {
  auto words = std::exchange(latest_, std::nullopt);
  if (!words || report.steps != words->place.steps) return std::nullopt;
  const bool is_near = words->source.rank
                           ? report.plain_lines - words->place.plain_lines <= kLinesToEnding
                           : report.line - words->place.line <= kLinesToEnding && words->place.line > last_ending;
  return is_near ? words : std::nullopt;
}

std::optional<LogLine> LastWords::unknown_error_before(const LogPlace& place) const {
  return unknown_error_ && place.line - unknown_error_->place.line <= kLinesToEnding ? unknown_error_ : std::nullopt;
}

}  // namespace rankwatch
