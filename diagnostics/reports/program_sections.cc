#include "diagnostics/reports/program_sections.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostDiffering = 5;
constexpr std::size_t kMostOwnVariables = 4;
constexpr std::size_t kLongestShownValue = 70;

Strings source_lines(const SourceExcerpt& source, int marked) {
  if (source.is_newer) return {"the file had changed since the job began, so its lines are not shown"};
  std::size_t indentation = SIZE_MAX;
  for (const auto& line : source.lines) indentation = std::min(indentation, line.find_first_not_of(" \t"));
  Strings lines;
  int number = source.first_line;
  for (const auto& line : source.lines) {
    std::string text;
    for (const char one : line.substr(std::min(indentation, line.size())))
      text += one == '\t' ? "    " : std::string{one};
    const bool is_at_an_end = lines.empty() || &line == &source.lines.back();
    if (!text.empty() || !is_at_an_end)
      lines.push_back(strf("{} {:>4}  {}", number == marked ? '>' : ' ', number, text));
    ++number;
  }
  return lines;
}

// "True", or "40 on ranks 0-1; 41 on rank 3".
std::string values_of_others(const ComparedVariable& variable, const RankSet& culprits) {
  std::vector<const ComparedVariable::Value*> values;
  for (const auto& value : variable.values) {
    if (&value != &variable.values.front() &&
        !std::includes(culprits.begin(), culprits.end(), value.ranks.begin(), value.ranks.end()))
      values.push_back(&value);
  }
  if (values.size() == 1) return shortened(values.front()->text, kLongestShownValue);
  Strings texts;
  for (std::size_t index = 0; index < std::min<std::size_t>(values.size(), 2); ++index)
    texts.push_back(
        strf("{} on {}", shortened(values[index]->text, kLongestShownValue), name_ranks(values[index]->ranks)));
  return join(texts, "; ") + (values.size() > texts.size() ? "; ..." : "");
}

Strings aligned(const std::vector<Strings>& rows) {
  std::array<std::size_t, 3> widths{};
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column)
      widths.at(column) = std::max(widths.at(column), row[column].size());
  }
  Strings lines;
  for (const auto& row : rows) {
    const auto line =
        strf("{:{}}    {:{}}    {:{}}    {}", row[0], widths[0], row[1], widths[1], row[2], widths[2], row[3]);
    lines.emplace_back(trim(line));
  }
  return lines;
}

Section variable_section(const Verdict& verdict, bool sets_apart) {
  std::vector<const ComparedVariable*> shown;
  for (const auto& variable : verdict.variables) {
    if (variable.sets_apart == sets_apart && shown.size() < (sets_apart ? kMostDiffering : kMostOwnVariables))
      shown.push_back(&variable);
  }
  if (shown.empty()) return {};
  const auto& first = *shown.front();
  RankSet others;
  for (auto value = first.values.begin() + 1; value != first.values.end(); ++value)
    others.insert(value->ranks.begin(), value->ranks.end());
  auto culprits = verdict.ranks;
  if (std::includes(culprits.begin(), culprits.end(), others.begin(), others.end())) culprits.clear();
  std::erase_if(others, [&](Rank rank) { return culprits.contains(rank); });
  std::vector<Strings> rows;
  rows.reserve(shown.size());
  for (const auto* variable : shown) {
    rows.push_back({variable->name, shortened(variable->values.front().text, 2 * kLongestShownValue),
                    sets_apart ? values_of_others(*variable, culprits) : "",
                    variable->place.function == first.place.function ? "" : "in " + variable->place.function});
  }
  const auto& ours = first.values.front().ranks;
  const auto title = sets_apart ? strf("{} differ{} from {} in {}", name_ranks(ours), ours.size() == 1 ? "s" : "",
                                       others.size() == 1 ? name_ranks(others) : strf("the {} others", others.size()),
                                       describe(first.place))
                                : strf("Variables of rank {} in {}", *verdict.stack_rank, describe(first.place));
  return {title, aligned(rows)};
}

Section source_of_others(const Verdict& verdict) {
  if (!verdict.others || verdict.others->source.lines.empty()) return {};
  const auto& [ranks, location, source] = *verdict.others;
  return {strf("Source of {}, where {} {}", describe(location), name_ranks(ranks), ranks.size() == 1 ? "is" : "are"),
          source_lines(source, location.line)};
}

}  // namespace

std::vector<Section> program_sections(const Verdict& verdict) {
  std::vector<Section> sections{variable_section(verdict, true)};
  if (verdict.location)
    sections.push_back(
        {"Source of " + describe(*verdict.location),
         verdict.source.lines.empty() ? Strings{} : source_lines(verdict.source, verdict.location->line)});
  sections.push_back(variable_section(verdict, false));
  sections.push_back(source_of_others(verdict));
  for (auto& section : sections) section.kind = Section::Kind::program;
  return sections;
}

}  // namespace rankwatch
