// How a process ended, and the statuses that rankwatch itself exits with.
#pragma once

#include <string>

namespace rankwatch {

constexpr int kExitNoResult = 2;
constexpr int kExitHang = 124;
constexpr int kExitOurFailure = 125;
constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitSignalBase = 128;

// Keeps `exit 15` apart from death by signal 15.
struct ExitStatus {
  int code = 0;
  int signal = 0;
  std::string process_name;  // as `ps` showed it at the end; empty where that is not known

  static ExitStatus from_wait_status(int status);
  [[nodiscard]] bool ok() const { return code == 0 && signal == 0; }
  [[nodiscard]] int shell_status() const { return signal != 0 ? kExitSignalBase + signal : code; }

  // "exited with status 3", "was killed by SIGKILL".
  [[nodiscard]] std::string describe() const;
};

std::string signal_name(int signal);

}  // namespace rankwatch
