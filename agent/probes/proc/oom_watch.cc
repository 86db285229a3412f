#include "agent/probes/proc/oom_watch.h"

#include <algorithm>

#include "agent/probes/proc/pid_namespace.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr auto kMachineCounter = "/proc/vmstat";

std::uint64_t kills_in(const std::string& file) {
  const auto text = "\n" + read_file(file).value_or("");
  const auto at = text.find("\noom_kill ");
  return at == std::string::npos ? 0 : std::strtoull(text.c_str() + at + 10, nullptr, 10);
}

// A line of /proc/self/mountinfo is "35 26 0:30 /docker/1f /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory". A
// container without a cgroup namespace has only its own group mounted, as here, and the group still has its whole name.
std::vector<OomWatch::GroupMount> group_mounts() {
  std::vector<OomWatch::GroupMount> mounts;
  for (const auto& line : split(read_file("/proc/self/mountinfo").value_or(""), "\n")) {
    const auto words = split(line, " ");
    const bool is_version_1 = contains(line, " - cgroup ") && contains("," + words.back() + ",", ",memory,");
    if (words.size() < 5 || (!is_version_1 && !contains(line, " - cgroup2 "))) continue;
    mounts.push_back({.is_version_1 = is_version_1, .group = words[3] == "/" ? "" : words[3], .folder = words[4]});
  }
  // A later mount may hide an earlier one.
  std::reverse(mounts.begin(), mounts.end());
  return mounts;
}

// A line of /proc/PID/cgroup is "4:memory:/path" in version 1, and "0::/path" in version 2. Version 1 shows a
// process in the root group from the moment that it begins to exit, and freeing much memory takes it seconds. So the
// root group counts only at the first look.
std::string counter_file_of(Pid pid, bool is_first_look, const std::vector<OomWatch::GroupMount>& mounts) {
  std::string file;
  for (const auto& line : split(read_file(proc_path(pid, "cgroup")).value_or(""), "\n")) {
    const bool is_version_1 = contains(line, ":memory:");
    if (!is_version_1 && !line.starts_with("0::")) continue;
    if (is_version_1 && !is_first_look && line.ends_with(":/")) return "";
    const auto group = line.substr(line.find(':', line.find(':') + 1) + 1) + "/";
    const auto mount = std::find_if(mounts.begin(), mounts.end(), [&](const auto& one) {
      return one.is_version_1 == is_version_1 && group.starts_with(one.group + "/");
    });
    if (mount == mounts.end()) continue;
    file = mount->folder + group.substr(mount->group.size()) + (is_version_1 ? "memory.oom_control" : "memory.events");
    if (is_version_1) break;
  }
  return file;
}

}  // namespace

OomWatch::OomWatch() : mounts_{group_mounts()} { counts_[kMachineCounter] = {kills_in(kMachineCounter)}; }

void OomWatch::note(const std::vector<RankRoot>& ranks) {
  for (const auto& rank : ranks) {
    const auto file = counter_file_of(rank.pid, !counter_files_.contains(rank.pid), mounts_);
    if (!file.empty()) counts_[counter_files_[rank.pid] = file];
  }
  for (auto& [file, counts] : counts_) {
    counts.push_back(kills_in(file));
    if (counts.size() > kReadings) counts.pop_front();
  }
}

OomSign OomWatch::sign_for(Pid pid) {
  kills_logged_ += join(kernel_log_.lines_with("Killed process "), "\n");
  if (is_in_first_pid_namespace() && contains(kills_logged_, strf("Killed process {} ", pid)))
    return OomSign::kernel_log;
  const auto has_risen = [&](const std::string& file) {
    return counts_.contains(file) && kills_in(file) > counts_[file].front();
  };
  if (has_risen(counter_files_[pid])) return OomSign::cgroup_counter;
  return has_risen(kMachineCounter) ? OomSign::machine_counter : OomSign::none;
}

}  // namespace rankwatch
