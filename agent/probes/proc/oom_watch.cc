#include "agent/probes/proc/oom_watch.h"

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

// A line of /proc/PID/cgroup is "4:memory:/path" in version 1, and "0::/path" in version 2.
std::string counter_file_of(Pid pid) {
  std::string file;
  for (const auto& line : split(read_file(proc_path(pid, "cgroup")).value_or(""), "\n")) {
    const auto path = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (contains(line, ":memory:")) return strf("/sys/fs/cgroup/memory{}/memory.oom_control", path);
    if (line.starts_with("0::")) file = strf("/sys/fs/cgroup{}/memory.events", path);
  }
  return file;
}

}  // namespace

OomWatch::OomWatch() { counts_[kMachineCounter] = {kills_in(kMachineCounter)}; }

void OomWatch::note(const std::vector<RankRoot>& ranks) {
  for (const auto& rank : ranks) {
    if (const auto file = counter_file_of(rank.pid); !file.empty()) counts_[counter_files_[rank.pid] = file];
  }
  for (auto& [file, counts] : counts_) {
    counts.push_back(kills_in(file));
    if (counts.size() > kReadings) counts.pop_front();
  }
}

OomSign OomWatch::sign_for(Pid pid) {
  kills_logged_ += join(kernel_log_.lines_with("Killed process "), "\n");
  if (contains(kills_logged_, strf("Killed process {} ", pid))) return OomSign::kernel_log;
  const auto has_risen = [&](const std::string& file) {
    return counts_.contains(file) && kills_in(file) > counts_[file].front();
  };
  if (has_risen(counter_files_[pid])) return OomSign::cgroup_counter;
  return has_risen(kMachineCounter) ? OomSign::machine_counter : OomSign::none;
}

}  // namespace rankwatch
