// Lists of libraries' names and words. The rows are in names.txt. Asking for a list that is not there throws Error.
#pragma once

#include <string_view>

namespace rankwatch {

bool is_listed(std::string_view name, std::string_view list);
bool starts_with_listed(std::string_view text, std::string_view list);
bool mentions_any(std::string_view text, std::string_view list);

}  // namespace rankwatch
