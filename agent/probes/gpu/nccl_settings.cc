#include "agent/probes/gpu/nccl_settings.h"

#include <algorithm>

#include "common/base/files.h"

namespace rankwatch {

std::string nccl_setting(const Environment& environment, const std::string& name) {
  if (environment.contains(name)) return environment.at(name);
  const auto own_file = variable_of(environment, "NCCL_CONF_FILE");
  for (const auto& file :
       Strings{own_file.empty() ? variable_of(environment, "HOME") + "/.nccl.conf" : own_file, "/etc/nccl.conf"}) {
    for (const auto& line : split(read_file(file, 1 << 20).value_or(""), "\r\n")) {
      if (line.starts_with(name + "=")) return line.substr(name.size() + 1);
    }
  }
  return {};
}

bool has_nccl_profiler(const Environment& environment) {
  const auto folders =
      split(variable_of(environment, "LD_LIBRARY_PATH") + ":/usr/local/lib:/usr/lib/x86_64-linux-gnu:/usr/lib64", ":");
  return !nccl_setting(environment, "NCCL_PROFILER_PLUGIN").empty() ||
         std::any_of(folders.begin(), folders.end(),
                     [](const std::string& folder) { return file_exists(folder + "/libnccl-profiler.so"); });
}

}  // namespace rankwatch
