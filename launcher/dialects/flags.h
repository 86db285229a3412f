// Reads another launcher's command line against a table of its flags.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/text.h"

namespace rankwatch {

enum class Use { honoured, noted, refused };

// In place of a number of values: a name and a value, as two words or as one with "=" between them.
constexpr int kNameAndValue = -1;

struct Flag {
  std::string_view names;  // without dashes, apart by spaces; the first is the one that it goes by
  int values = 0;
  Use use = Use::honoured;
  std::string_view why;  // for one that is noted or refused
};

struct Given {
  std::string name;
  Strings values;
};

struct CommandLine {
  std::vector<Given> flags;  // the honoured ones, in order
  Strings ours;              // rankwatch's own options
  Strings theirs;            // all other words
  std::string refusal;       // the first thing that cannot be honoured, with the reason
  Strings notes;
  Strings rest;  // from the program on

  [[nodiscard]] bool has(std::string_view name) const { return value_of(name).has_value(); }
  // The last that was given.
  [[nodiscard]] std::optional<std::string> value_of(std::string_view name) const;
  // Throws Error unless it is a whole number in that range.
  [[nodiscard]] std::optional<int> number_of(std::string_view name, int lowest, int highest = 1 << 20) const;
  void note(const std::string& text);
  void refuse(const std::string& what, std::string_view why);
};

struct Grammar {
  std::string launcher;
  std::span<const Flag> flags;
  bool is_argparse = false;  // a long flag may be shortened, and a short one needs its one dash
  // How many values an option of `run` takes; nothing for other words.
  std::function<std::optional<int>(const std::string&)> values_of_ours;
};

// How to have the launcher itself start the job, for the hint of an error.
std::string how_to_watch(const std::string& launcher);

// Throws Error for a flag that is unknown.
CommandLine read_command_line(const Strings& words, const Grammar& grammar);

}  // namespace rankwatch
