// Tells the secrets in a program's variables and source, which are never stored.
//
// Machine learning calls many harmless things tokens and keys, so this goes by whole words, and by the kind of value.
#pragma once

#include <string_view>

namespace rankwatch {

// `is_text` says that the value is a string, or something that may hold one.
bool is_secret_name(std::string_view name, bool is_text);
bool is_secret_text(std::string_view text);
// It has a secret's text, or a literal beside a secret's name.
bool is_secret_source_line(std::string_view line);

}  // namespace rankwatch
