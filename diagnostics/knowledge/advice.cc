#include "diagnostics/knowledge/advice.h"

#include "common/base/error.h"
#include "diagnostics/knowledge/table.h"

namespace rankwatch {

extern const char* const kAdvice;

const std::string& advice_pattern(std::string_view name) {
  static const auto patterns = [] {
    std::map<std::string, std::string, std::less<>> found;
    read_table("advice.txt", kAdvice, {"name", "advice"},
               [&](const Row& row) { found[row.text("name")] = join(row.texts("advice"), " "); });
    return found;
  }();
  const auto found = patterns.find(name);
  if (found == patterns.end()) throw Error{strf("advice.txt has no row {}", name)};
  return found->second;
}

}  // namespace rankwatch
