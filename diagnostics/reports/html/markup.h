// HTML in which text can only be text: the tags are literals in our own source, and every value is escaped.
#pragma once

#include <string>
#include <string_view>

#include "common/base/strf.h"

namespace rankwatch {

class Html {
 public:
  Html() = default;

  template <std::size_t Size, typename... Values>
  Html& add(const char (&pattern)[Size], const Values&... values) {
    text_ += formatted(pattern, safe(values)...);
    return *this;
  }

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool empty() const { return text_.empty(); }

 private:
  template <typename... Values>
  static std::string formatted(const char* pattern, const Values&... values) {
    return vstrf(pattern, fmt::make_format_args(values...));
  }

  template <typename Value>
  static auto safe(const Value& value) {
    if constexpr (std::is_same_v<Value, Html>) {
      return value.text_;
    } else if constexpr (std::is_convertible_v<Value, double>) {
      return value;
    } else {
      return escaped(value);
    }
  }

  static std::string escaped(std::string_view text);

  std::string text_;
};

// A whole page, which loads nothing.
std::string page_of(const std::string& title, const Html& body);

}  // namespace rankwatch
