#include "diagnostics/reports/document.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostInMarkdown = 60;
constexpr std::size_t kLongestLine = 400;

Strings shown_lines(const Section& section, std::size_t most) {
  Strings lines;
  const auto shown = section.lines.size() > most ? most - 1 : section.lines.size();
  for (std::size_t index = 0; index < shown; ++index)
    lines.push_back(shortened(one_line(section.lines[index]), kLongestLine));
  if (shown < section.lines.size()) lines.push_back(strf("... and {} more", section.lines.size() - shown));
  return lines;
}

// In a code span nothing takes effect: no markup, no link, no mention.
std::string fenced(const std::string& text, std::size_t least) {
  std::string fence(least, '`');
  while (contains(text, fence)) fence += '`';
  return least == 1 ? strf("{0} {1} {0}", fence, text) : strf("{0}text\n{1}\n{0}", fence, text);
}

std::string escaped(const std::string& text) {
  std::string result;
  for (const char one : one_line(text))
    result += contains("\\`*_[]<>&#|~!@$", std::string_view{&one, 1}) ? std::string{'\\', one} : std::string{one};
  return result;
}

}  // namespace

std::string as_text(const Document& document) {
  auto text = one_line(document.title) + "\n";
  for (const auto& line : document.lead) text += shortened(one_line(line), 2 * kLongestLine) + "\n";
  for (const auto& section : document.sections) {
    if (!section.lines.empty())
      text += strf("\n{}\n  {}\n", one_line(section.title), join(shown_lines(section, section.most), "\n  "));
  }
  return text;
}

std::string as_markdown(const Document& document) {
  auto text = strf("## {}\n", escaped(document.title));
  for (const auto& line : document.lead) text += strf("\n{}\n", fenced(std::string{trim(one_line(line))}, 1));
  for (const auto& section : document.sections) {
    if (section.lines.empty()) continue;
    const auto lines = join(shown_lines(section, kMostInMarkdown), "\n");
    text += strf("\n### {}\n\n{}\n", escaped(section.title),
                 section.kind == Section::Kind::prose ? escaped(lines) : fenced(lines, 3));
  }
  return text;
}

std::string coloured(const std::string& report) {
  std::string text;
  bool after_gap = false;
  for (std::size_t at = 0, end = 0; at < report.size(); at = end + 1) {
    end = std::min(report.find('\n', at), report.size());
    const auto line = report.substr(at, end - at);
    const auto* style = line.starts_with("Verdict: none") ? "1;32"
                        : line.starts_with("Verdict: ")   ? "1;31"
                        : after_gap && !line.empty()      ? "1"
                                                          : nullptr;
    text += style != nullptr ? strf("\x1b[{}m{}\x1b[0m\n", style, line) : line + "\n";
    after_gap = line.empty();
  }
  return text;
}

}  // namespace rankwatch
