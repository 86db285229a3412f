// The command's standard output and error.
#pragma once

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"

namespace rankwatch {

inline void print_result(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text)) throw os_error("cannot write to standard output");
}

inline bool wants_colour(int fd) {
  return ::isatty(fd) != 0 && own_variable("NO_COLOR").empty() && own_variable("TERM") != "dumb";
}

// There is nowhere to report that standard error is closed.
inline void print_message(const std::string& text) {
  static_cast<void>(write_all(STDERR_FILENO, "rankwatch: " + printable(text) + "\n"));
}

inline void print_error(const Error& error) {
  print_message(error.what() + (error.hint().empty() ? "" : "\n  " + error.hint()));
}

}  // namespace rankwatch
