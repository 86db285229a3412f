#include "diagnostics/reports/table.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {

std::string table_of(const std::vector<Strings>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (auto row = rows.begin() + 1; row != rows.end(); ++row) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      if (!(*row)[column].empty())
        widths[column] = std::max({widths[column], (*row)[column].size(), rows.front()[column].size()});
    }
  }
  std::string text = "\n";
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] > 0) text += strf("{:{}}  ", row[column], widths[column]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return rows.size() > 1 ? text : "";
}

}  // namespace rankwatch
