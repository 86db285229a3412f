// Kubernetes shows the content of this file in a pod's status once its container has ended.
#pragma once

#include <fcntl.h>

#include "common/base/files.h"

namespace rankwatch {

// Outside a pod there is no such file, and none is made.
inline void write_termination_log(const std::string& text) {
  if (const auto file = open_file("/dev/termination-log", O_WRONLY | O_TRUNC | O_NONBLOCK))
    static_cast<void>(write_all(file.get(), text));
}

}  // namespace rankwatch
