#include "agent/ranks/sweep.h"

#include <sys/syscall.h>

#include <cerrno>
#include <csignal>
#include <thread>

#include "common/base/unique_fd.h"

namespace rankwatch {
namespace {

constexpr Millis kKillTimeout = 10s;  // freeing a GPU's memory takes seconds

}  // namespace

void signal_process(const ProcessInfo& process, int signal) {
  const UniqueFd handle{static_cast<int>(::syscall(SYS_pidfd_open, process.pid, 0))};
  const auto now = read_process(process.pid);
  if (!now || now->start_time != process.start_time) return;
  // Before Linux 5.3 there are no pidfds, and the check above has to do.
  if (!handle || (::syscall(SYS_pidfd_send_signal, handle.get(), signal, nullptr, 0) != 0 && errno != ESRCH)) {
    ::kill(process.pid, signal);
  }
}

Sweep::Sweep(Finder find, Millis grace, Millis delay)
    : find_{std::move(find)}, warn_at_{monotonic_now() + delay}, kill_at_{warn_at_ + grace} {}

void Sweep::shorten_grace(Millis grace) { kill_at_ = std::min(kill_at_, monotonic_now() + grace); }

bool Sweep::step() {
  // A process that is being handed from a dying parent to us can be missed once, so one empty search is no proof.
  for (int empty_searches = 0; (survivors_ = find_()).empty();) {
    if (++empty_searches == 3) return true;
  }
  const auto now = monotonic_now();
  if (now >= kill_at_) {
    for (const auto& process : survivors_) signal_process(process, SIGKILL);
  } else if (now >= warn_at_ && !std::exchange(warned_, true)) {
    // A profiler writes its report once the rank has ended, and loses it if it is ended first.
    for (const auto& process : survivors_) {
      if (!process.is_profiler()) signal_process(process, SIGTERM);
    }
    for (const auto& process : survivors_) signal_process(process, SIGCONT);  // a stopped process handles nothing
  }
  return now >= kill_at_ + kKillTimeout;
}

void Sweep::run_to_end() {
  while (!step()) std::this_thread::sleep_for(kInterval);
}

}  // namespace rankwatch
