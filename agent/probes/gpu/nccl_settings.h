// What the user has told NCCL, in variables or its files. These may wait on a dead file system.
#pragma once

#include <string>

#include "common/base/environment.h"

namespace rankwatch {

constexpr auto kNcclInterfaceVariable = "NCCL_SOCKET_IFNAME";

// The value that NCCL would use: from the environment, else NCCL_CONF_FILE or ~/.nccl.conf, else /etc/nccl.conf. Empty
// if it is not set. Since the environment wins, a default of ours must not be put there when a file has the setting.
std::string nccl_setting(const Environment& environment, const std::string& name);

// NCCL loads one profiler only.
bool has_nccl_profiler(const Environment& environment);

}  // namespace rankwatch
