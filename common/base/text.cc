#include "common/base/text.h"

#include <utf8.h>

#include <algorithm>
#include <cctype>
#include <iterator>

namespace rankwatch {
namespace {

// The bytes of the UTF-8 character beyond ASCII that the text starts with; empty if it starts with none.
std::string_view first_character(std::string_view text) {
  constexpr std::size_t kLongest = 4;
  text = text.substr(0, kLongest);
  const auto* end = text.begin();
  if (utf8::find_invalid(text.begin(), text.end()) != end) utf8::unchecked::next(end);
  return {text.begin(), end};
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

Strings split(std::string_view text, std::string_view separators) {
  Strings pieces;
  for (auto start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const auto end = text.find_first_of(separators, start);
    pieces.emplace_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return pieces;
}

std::string join(const Strings& pieces, std::string_view separator) {
  std::string text;
  for (const auto& piece : pieces) {
    if (&piece != pieces.data()) text += separator;
    text += piece;
  }
  return text;
}

bool contains_any(std::string_view text, Words parts) {
  return std::ranges::any_of(parts, [&](auto part) { return contains(text, part); });
}

bool starts_with_any(std::string_view text, Words prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool is_one_of(std::string_view text, Words choices) { return std::ranges::find(choices, text) != choices.end(); }

std::string counted(std::size_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string{noun} + (count == 1 ? "" : "s");
}

std::string shortened(std::string_view text, std::size_t limit) {
  if (text.size() <= limit) return std::string{text};
  auto length = limit - 3;
  while (length > 0 && (text[length] & 0xC0) == 0x80) --length;
  return std::string{text.substr(0, length)} + "...";
}

std::string printable(std::string_view text) {
  std::string clean;
  clean.reserve(text.size());
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if ((byte >= ' ' && byte < 0x7F) || byte == '\n' || byte == '\r' || byte == '\t') {
      clean += byte == '\t' ? ' ' : text[at];
    } else if (text.substr(at).starts_with("\x1b[")) {
      at += 2;
      while (at < text.size() && text[at] >= ' ' && text[at] < '@') ++at;
    } else if (byte >= 0x80) {
      const auto character = first_character(text.substr(at));
      // The upper control characters are escapes too, and the marks of direction reorder what follows.
      const bool is_control = (character >= "\xC2\x80" && character <= "\xC2\x9F") ||
                              (character > "\xE2\x80\xA9" && character < "\xE2\x80\xAF") ||
                              (character > "\xE2\x81\xA5" && character < "\xE2\x81\xAA") || character == "\xEF\xBB\xBF";
      clean += character.empty() ? "\xEF\xBF\xBD" : is_control ? "" : character == "\xC2\xA0" ? " " : character;
      at += std::max<std::size_t>(character.size(), 1) - 1;
    }
  }
  return clean;
}

std::string one_line(std::string_view text) {
  auto line = printable(text);
  std::replace_if(
      line.begin(), line.end(), [](char one) { return one == '\n' || one == '\r'; }, ' ');
  return line;
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point > 0x10FFFF || (code_point >= 0xD800 && code_point <= 0xDFFF)) code_point = 0xFFFD;
  utf8::unchecked::append(code_point, std::back_inserter(text));
}

std::string shell_quoted(std::string_view word) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view{"_-+./:=@,%"}.find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string{word};
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string{"'\\''"} : std::string(1, letter);
  return quoted + "'";
}

std::string shell_line(const Strings& words) {
  Strings quoted;
  for (const auto& word : words) quoted.push_back(shell_quoted(word));
  return join(quoted, " ");
}

}  // namespace rankwatch
