#include "diagnostics/knowledge/table.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {

std::string Row::text(std::string_view key) const {
  const auto values = texts(key);
  return values.empty() ? "" : values.front();
}

Strings Row::texts(std::string_view key) const {
  Strings values;
  for (const auto& [name, value] : cells) {
    if (name == key) values.push_back(value);
  }
  return values;
}

int Row::number(std::string_view key) const {
  const auto value = text(key);
  const auto number = value.empty() ? 0 : parse_number<int>(value).value_or(-1);
  if (number < 0) throw Error{strf("'{}' is no number", value)};
  return number;
}

int Row::index_of(const std::string& value, const Strings& names) {
  const auto found = value.empty() ? names.begin() : std::find(names.begin(), names.end(), value);
  if (found == names.end()) throw Error{strf("'{}' is none of {}", value, join(names, ", "))};
  return static_cast<int>(found - names.begin());
}

void read_table(std::string_view name, std::string_view text, Words keys, const std::function<void(const Row&)>& take) {
  Row row;
  int first_line = 0;
  for (int number = 1; !text.empty() || !row.cells.empty(); ++number) {
    const auto end = std::min(text.find('\n'), text.size());
    const auto line = trim(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (row.cells.empty()) first_line = number;
    try {
      if (line.empty() && !row.cells.empty()) take(std::exchange(row, {}));
      if (line.empty() || line.starts_with('#')) continue;
      const auto key = line.substr(0, line.find(':'));
      if (key == line || !is_one_of(key, keys))
        throw Error{strf("'{}' is none of {}", key, join({keys.begin(), keys.end()}, ", "))};
      row.cells.emplace_back(key, trim(line.substr(key.size() + 1)));
    } catch (const Error& error) {
      throw Error{strf("line {} of {}: {}", line.empty() ? first_line : number, name, error.what())};
    }
  }
}

}  // namespace rankwatch
