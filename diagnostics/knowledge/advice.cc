#include "diagnostics/knowledge/advice.h"

#include <map>

#include "common/base/error.h"
#include "diagnostics/knowledge/table.h"

namespace rankwatch {

extern const char* const kAdvice;

namespace {

const std::map<std::string, std::string, std::less<>>& advice_rows() {
  static const auto rows = [] {
    std::map<std::string, std::string, std::less<>> found;
    read_table("advice.txt", kAdvice, {"name", "advice"},
               [&](const Row& row) { found[row.text("name")] = join(row.texts("advice"), " "); });
    return found;
  }();
  return rows;
}

}  // namespace

bool has_advice(std::string_view name) { return advice_rows().contains(name); }

const std::string& advice_pattern(std::string_view name) {
  const auto found = advice_rows().find(name);
  if (found == advice_rows().end()) throw Error{strf("advice.txt has no row {}", name)};
  return found->second;
}

}  // namespace rankwatch
