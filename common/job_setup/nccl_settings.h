// What the user has told NCCL, in variables or its files. These may wait on a dead file system.
#pragma once

#include <string>

#include "common/base/environment.h"

namespace rankwatch {

constexpr auto kNcclInterfaceVariable = "NCCL_SOCKET_IFNAME";
constexpr auto kNcclProfilerVariable = "NCCL_PROFILER_PLUGIN";

// The value that NCCL would use: from the environment, else NCCL_CONF_FILE or ~/.nccl.conf, else /etc/nccl.conf. Empty
// if it is not set. Since the environment wins, a default of ours must not be put there when a file has the setting.
std::string nccl_setting(const Environment& environment, const std::string& name);

// NCCL loads one profiler only, so ours passes the events on to the user's.
struct UsersProfiler {
  std::string name;  // as NCCL_PROFILER_PLUGIN gives it; empty if NCCL would look for its default
  // Not if the user has turned profilers off, or if theirs has only an interface from before NCCL 2.27.
  bool can_be_chained = true;
};
UsersProfiler users_profiler(const Environment& environment);

}  // namespace rankwatch
