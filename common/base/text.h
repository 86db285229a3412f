// Operations on strings that the standard library lacks.
#pragma once

#include <charconv>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankwatch {

using Strings = std::vector<std::string>;
using Words = std::initializer_list<std::string_view>;

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::string_view base_name(std::string_view path);

// The non-empty pieces between any of the separator characters.
Strings split(std::string_view text, std::string_view separators);
std::string join(const Strings& pieces, std::string_view separator);

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }
bool contains_any(std::string_view text, Words parts);
bool starts_with_any(std::string_view text, Words prefixes);
bool is_one_of(std::string_view text, Words choices);

// "1 rank", "3 ranks".
std::string counted(std::size_t count, std::string_view noun);

// At most `limit` bytes, ending in "..." if cut, never in the middle of a UTF-8 character.
std::string shortened(std::string_view text, std::size_t limit);

// Valid UTF-8, without ANSI escape sequences and control characters; line ends stay.
std::string printable(std::string_view text);
std::string one_line(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);

// As a POSIX shell reads it back, quoted only where needed.
std::string shell_quoted(std::string_view word);
std::string shell_line(const Strings& words);

// The whole of `text` as a number, or nothing.
template <typename Number>
std::optional<Number> parse_number(std::string_view text, int base = 10) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace rankwatch
