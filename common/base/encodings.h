// Turns the encodings in which people save files into UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace rankwatch {

// Takes the whole characters off the front of `bytes`, which are UTF-16, and leaves the start of an unfinished one.
std::string take_utf16(std::string& bytes, bool is_little_endian);

// A file's text without its byte order mark. It is UTF-8 unless that mark says UTF-16. Throws Error.
std::string as_utf8(std::string_view bytes);

}  // namespace rankwatch
