#include "common/job_setup/nccl_settings.h"

#include <algorithm>

#include "common/arch.h"
#include "common/base/files.h"
#include "common/base/strf.h"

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

UsersProfiler users_profiler(const Environment& environment) {
  UsersProfiler profiler{.name = nccl_setting(environment, kNcclProfilerVariable)};
  if (is_one_of(lower_case(profiler.name), {"none", "static_plugin"})) return {profiler.name, false};
  Strings paths{profiler.name};
  const auto folders =
      variable_of(environment, "LD_LIBRARY_PATH") + ":/usr/local/lib:/usr" RANKWATCH_MULTIARCH_FOLDER ":/usr/lib64";
  for (const auto& folder : split(folders, ":")) {
    paths.push_back(strf("{}/{}", folder, profiler.name.empty() ? "libnccl-profiler.so" : profiler.name));
    paths.push_back(strf("{}/libnccl-profiler-{}.so", folder, profiler.name));
    if (profiler.name.empty()) paths.push_back(folder + "/librccl-profiler.so");
  }
  for (const auto& path : paths) {
    const auto library = contains(path, "/") ? read_file(path, 256 << 20) : std::nullopt;
    if (!library) continue;
    profiler.can_be_chained = contains_any(*library, {"ncclProfiler_v4", "ncclProfiler_v5", "ncclProfiler_v6"});
    if (profiler.name.empty()) profiler.name = path;
    break;
  }
  return profiler;
}

}  // namespace rankwatch
