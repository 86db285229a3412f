// Where rankwatch keeps a user's files that belong to no run.
#pragma once

#include <string>

#include "common/base/environment.h"
#include "common/base/files.h"

namespace rankwatch {

inline std::string user_folder(const char* variable, const char* in_home) {
  const auto folder = own_variable(variable);
  return (folder.empty() ? own_variable("HOME") + in_home : folder) + "/rankwatch";
}

inline std::string state_folder() { return user_folder("XDG_STATE_HOME", "/.local/state"); }
inline std::string config_folder() { return user_folder("XDG_CONFIG_HOME", "/.config"); }

// The Xids that the daemon has seen since the node started, as the kernel's log has them. Homes may be shared.
inline std::string xid_record_file() {
  return state_folder() + "/xids-" + own_host_name() + "-" +
         read_file("/proc/sys/kernel/random/boot_id").value_or("").substr(0, 8);
}

}  // namespace rankwatch
