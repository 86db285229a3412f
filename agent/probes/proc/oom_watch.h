// Whether the kernel's OOM killer struck when a rank ended. The kernel counts a kill before it sends the signal.
#pragma once

#include <deque>
#include <map>

#include "agent/probes/proc/job_processes.h"
#include "agent/probes/proc/kernel_log.h"
#include "common/records/records.h"

namespace rankwatch {

class OomWatch {
 public:
  static constexpr Millis kInterval = 500ms;

  // A place where control groups with counters of memory can be read.
  struct GroupMount {
    bool is_version_1 = false;
    std::string group;  // the one that is mounted; empty for the root
    std::string folder;
  };

  OomWatch();
  // Call it every kInterval: a rank's control group cannot be read once it has died.
  void note(const std::vector<RankRoot>& ranks);
  OomSign sign_for(Pid pid);

 private:
  // A loader's worker dies a few seconds before its rank does, so a kill counts for this many readings.
  static constexpr std::size_t kReadings = 20;

  std::vector<GroupMount> mounts_;
  KernelLog kernel_log_{KernelLog::From::now};
  std::string kills_logged_;
  std::map<int, std::string> counter_files_;
  std::map<std::string, std::deque<std::uint64_t>> counts_;
};

}  // namespace rankwatch
