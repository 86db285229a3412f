// A report as titled lines, and its plain forms. Whatever a line holds comes out as text.
#pragma once

#include <string>
#include <vector>

#include "common/base/text.h"

namespace rankwatch {

struct Section {
  // Only Markdown and HTML tell these apart.
  enum class Kind { other, evidence, prose, program, places };

  std::string title;
  Strings lines;
  std::size_t most = 8;  // in a terminal
  Kind kind = Kind::other;
};

struct Document {
  std::string title;
  Strings lead;
  std::vector<Section> sections;
};

std::string as_text(const Document& document);
std::string as_markdown(const Document& document);

// The text of a report, with its verdict and titles set off for a terminal.
std::string coloured(const std::string& report);

}  // namespace rankwatch
