#include "agent/probes/proc/kernel_log.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/files.h"

namespace rankwatch {

KernelLog::KernelLog(From from) : file_{open_file("/dev/kmsg", O_RDONLY | O_NONBLOCK)} {
  if (file_ && from == From::now) ::lseek(file_.get(), 0, SEEK_END);
}

Strings KernelLog::lines_with(std::string_view part) {
  Strings lines;
  // A read fails once where the log has been overwritten.
  for (int failures = 0, reads = 0; file_ && failures < 2 && reads < 100000; ++reads) {
    const auto text = read_some(file_.get(), 8192);
    if (!text) break;
    if (text->empty()) ++failures;
    for (auto& line : split(*text, "\n")) {
      if (contains(line, part)) lines.push_back(std::move(line));
    }
  }
  return lines;
}

}  // namespace rankwatch
