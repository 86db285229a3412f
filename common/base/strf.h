// fmt's formatting behind one out-of-line call, which keeps its templates out of every other object file.
#pragma once

#include <fmt/core.h>

#include <string>

namespace rankwatch {

std::string vstrf(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
std::string strf(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return vstrf(pattern, fmt::make_format_args(arguments...));
}

}  // namespace rankwatch
