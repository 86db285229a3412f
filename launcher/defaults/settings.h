// The defaults for options that files and variables state. docs/defaults.md describes them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/text.h"

namespace rankwatch {

// A later one wins over an earlier one.
enum class SettingSource { site, user, project, variable };

// One line of a file, or of a variable.
struct Setting {
  std::string name;                  // of the option, in lower case and without its first dashes
  std::optional<std::string> value;  // nothing if the line has only the name
  SettingSource source = SettingSource::site;
  std::string origin;  // "FILE:LINE", or the variable's name
  std::string folder;  // of the file; relative paths start there
};

struct Settings {
  std::vector<Setting> all;  // the weakest first
  Strings problems;          // files and lines that cannot be read
};

// Adds the lines of the file at `path`, whose content is `bytes`.
void parse_settings(std::string_view bytes, const std::string& path, SettingSource source, Settings& settings);

// Those of the three files, and of the variables that stand for these options.
Settings read_settings(const Strings& option_names);

}  // namespace rankwatch
