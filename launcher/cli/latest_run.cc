#include "launcher/cli/latest_run.h"

#include <sys/stat.h>

#include <algorithm>

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "common/records/user_files.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostRemembered = 1000;

// Pairs of a working directory and a run directory, oldest first, each path ended by a null.
std::string list_file() { return state_folder() + "/latest-runs"; }
constexpr std::string_view kEnd{"\0", 1};

}  // namespace

void remember_latest_run(const std::string& directory) {
  if (own_variable("XDG_STATE_HOME").empty() && own_variable("HOME").empty()) return;
  const auto paths = split(read_file(list_file()).value_or(""), kEnd);
  Strings kept;
  for (std::size_t index = 0; index + 1 < paths.size(); index += 2) {
    if (paths[index + 1] != directory && paths.size() - index < 2 * kMostRemembered)
      kept.insert(kept.end(), {paths[index], paths[index + 1]});
  }
  kept.insert(kept.end(), {working_directory(), directory, ""});
  if (make_directories(state_folder(), 0700) && ::access(state_folder().c_str(), W_OK) == 0)
    replace_file(list_file(), join(kept, kEnd));
}

Strings remembered_runs() {
  const auto paths = split(read_file(list_file()).value_or(""), kEnd);
  Strings directories;
  for (std::size_t index = 1; index < paths.size(); index += 2) directories.push_back(paths[index]);
  std::reverse(directories.begin(), directories.end());
  return directories;
}

std::string latest_run() {
  const auto paths = split(read_file(list_file()).value_or(""), kEnd);
  Strings near;
  Strings anywhere;
  for (const auto& name : list_directory(kRunsFolder)) near.push_back(strf("{}/{}", kRunsFolder, name));
  std::map<std::string, std::string> last_started_from;
  for (std::size_t index = 0; index + 1 < paths.size(); index += 2) last_started_from[paths[index]] = paths[index + 1];
  for (const auto& [from, directory] : last_started_from)
    (from == working_directory() ? near : anywhere).push_back(directory);

  for (const auto& candidates : {near, anywhere}) {
    std::string newest;
    std::pair<long, long> newest_time;
    for (const auto& directory : candidates) {
      struct stat status {};
      if (::stat(strf("{}/{}", directory, kManifestFile).c_str(), &status) != 0) continue;
      if (const std::pair time{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}; time > newest_time) {
        newest = directory;
        newest_time = time;
      }
    }
    if (!newest.empty()) return newest;
  }
  throw Error{"there is no run to look at", "name a run directory, or start a job with `rankwatch run`"};
}

}  // namespace rankwatch
