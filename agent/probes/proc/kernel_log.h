// The kernel's log, which most systems close to ordinary users. Reading it never waits.
#pragma once

#include "common/base/text.h"
#include "common/base/unique_fd.h"

namespace rankwatch {

class KernelLog {
 public:
  enum class From { boot, now };

  explicit KernelLog(From from);

  explicit operator bool() const { return static_cast<bool>(file_); }
  // The new lines that contain `part`.
  Strings lines_with(std::string_view part);

 private:
  UniqueFd file_;
};

}  // namespace rankwatch
