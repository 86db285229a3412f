#include "agent/probes/proc/child_history.h"

#include <unistd.h>

#include <ctime>

#include "common/base/files.h"

namespace rankwatch {
namespace {

constexpr Millis kLately = 10s;

Millis since_boot() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds{now.tv_sec};
}

}  // namespace

bool ChildHistory::starts_children(const ProcessInfo& process) {
  if (process.reaped_faults == 0) return false;
  // At the first look, only a young process is known to have had its children lately.
  const Millis started_at{process.start_time * 1000 / ::sysconf(_SC_CLK_TCK)};
  auto& known = processes_.try_emplace({process.pid, process.start_time}, Reaped{process.reaped_faults, started_at})
                    .first->second;
  if (known.faults != process.reaped_faults) known = {process.reaped_faults, since_boot()};
  return since_boot() - known.changed_at < kLately;
}

void ChildHistory::prune() {
  std::erase_if(processes_, [](const auto& known) { return !file_exists(proc_path(known.first.first, "stat")); });
}

}  // namespace rankwatch
