// The form that all tables of this folder share: rows of "key: value" lines, with a blank line after each row.
// A line that starts with '#' is a comment.
#pragma once

#include <functional>
#include <utility>

#include "common/base/text.h"

namespace rankwatch {

class Row {
 public:
  // The value of a key; empty if the row lacks it.
  [[nodiscard]] std::string text(std::string_view key) const;
  // The values of a key that may repeat.
  [[nodiscard]] Strings texts(std::string_view key) const;
  // The words of all its values.
  [[nodiscard]] Strings words(std::string_view key) const { return split(join(texts(key), " "), " "); }

  // These throw Error for a value of another kind. An absent key gives the first choice, 0 or false.
  [[nodiscard]] int number(std::string_view key) const;
  [[nodiscard]] bool flag(std::string_view key) const { return choice<int>(key, Words{"no", "yes"}) == 1; }
  template <typename Enum, typename Names>
  [[nodiscard]] Enum choice(std::string_view key, const Names& names) const {
    return static_cast<Enum>(index_of(text(key), {names.begin(), names.end()}));
  }

  std::vector<std::pair<std::string, std::string>> cells;

 private:
  static int index_of(const std::string& value, const Strings& names);
};

// Calls `take` with each row. An Error, also one of `take`, gets the table's name and the row's line put in front.
void read_table(std::string_view name, std::string_view text, Words keys, const std::function<void(const Row&)>& take);

}  // namespace rankwatch
