#include "diagnostics/import/ordinary_lines.h"

#include <re2/re2.h>

#include "common/base/text.h"
#include "diagnostics/import/error_lines.h"
#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestOrdinaryLine = 200;
constexpr std::int64_t kStepsOfOtherRanks = 4;  // that they print before they miss the one that has left

}  // namespace

void OrdinaryLines::add(std::string_view line, const LogPlace& place) {
  if (line.find_first_not_of(' ') == std::string_view::npos) return;
  auto& newest = lines_.at(count_++ % lines_.size());
  newest.place = place;
  newest.text.assign(line.substr(0, kLongestOrdinaryLine));
}

std::optional<LogLine> OrdinaryLines::last_before(const LogPlace& place) const {
  static const RE2 option{R"(^\S+(?: \S+)? +--?[a-z])", RE2::Latin1};
  std::set<std::string, std::less<>> hosts;
  for (std::size_t age = 1; age <= std::min(count_, lines_.size()); ++age) {
    const auto& [own_place, raw] = lines_.at((count_ - age) % lines_.size());
    if (own_place.line >= place.line) continue;
    if (place.steps - own_place.steps > (own_place.steps > 0 ? kStepsOfOtherRanks : 0)) break;
    const auto clean = printable(raw);
    const auto line = strip_tags(clean, hosts);
    // A warning ends in an indented line of code, and a line with options or from `set -x` is the command that started
    // the job.
    if (starts_with_any(line.text, {" ", "+ "}) || RE2::PartialMatch({line.text.data(), line.text.size()}, option))
      break;
    const bool is_sentence = split(line.text, " ").size() > 2;
    if (is_sentence && (!is_warning(line) || contains(clean, "INFO")) && !is_date(line.text) &&
        !mentions_any(line.text, "words-of-launchers") && !mentions_any(line.text, "words-of-nsys"))
      return LogLine{own_place, std::string{line.text}};
  }
  return std::nullopt;
}

}  // namespace rankwatch
