#include "diagnostics/knowledge/names.h"

#include <algorithm>
#include <map>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "diagnostics/knowledge/table.h"

namespace rankwatch {

extern const char* const kNames;

namespace {

template <typename Test>
bool any_in(std::string_view list, Test test) {
  static const auto lists = [] {
    std::map<std::string, Strings, std::less<>> found;
    read_table("names.txt", kNames, {"list", "names"}, [&](const Row& row) {
      for (const auto& name : split(join(row.texts("names"), ","), ","))
        found[row.text("list")].emplace_back(trim(name));
    });
    return found;
  }();
  const auto found = lists.find(list);
  if (found == lists.end()) throw Error{strf("names.txt has no list {}", list)};
  return std::any_of(found->second.begin(), found->second.end(), test);
}

}  // namespace

bool is_listed(std::string_view name, std::string_view list) {
  return any_in(list, [&](const std::string& one) { return name == one; });
}

bool starts_with_listed(std::string_view text, std::string_view list) {
  return any_in(list, [&](const std::string& one) { return text.starts_with(one); });
}

bool mentions_any(std::string_view text, std::string_view list) {
  return any_in(list, [&](const std::string& one) { return contains(text, one); });
}

}  // namespace rankwatch
