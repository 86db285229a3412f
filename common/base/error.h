// The exception for "this command cannot continue". Expected failures, such as a denied probe, are values instead.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace rankwatch {

class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& what, std::string hint = {}) : std::runtime_error{what}, hint_{std::move(hint)} {}

  // What the user can try; may be empty.
  [[nodiscard]] const std::string& hint() const { return hint_; }

 private:
  std::string hint_;
};

inline std::string errno_text(int code = errno) { return std::generic_category().message(code); }

inline Error os_error(const std::string& what, int code = errno) { return Error{what + ": " + errno_text(code)}; }

}  // namespace rankwatch
