#include "agent/ranks/process_end.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace rankwatch {
namespace {

constexpr Millis kLookInterval = 50ms;  // before Linux 5.3, which has no pidfds

// The first version of struct pidfd_info, from <linux/pidfd.h> of Linux 6.15.
struct PidfdInfo {
  std::uint64_t mask = 0;
  std::uint64_t control_group = 0;
  std::array<std::uint32_t, 11> ids{};
  std::int32_t wait_status = 0;
};
constexpr std::uint64_t kPidfdInfoExit = 1U << 3U;

}  // namespace

ProcessEnd::ProcessEnd(EventLoop& loop, Pid pid, Callback on_end)
    : pid_{pid},
      handle_{static_cast<int>(::syscall(SYS_pidfd_open, static_cast<int>(pid), 0))},
      start_time_{read_process(pid).value_or(ProcessInfo{}).start_time} {
  const auto look = [this, on_end = std::move(on_end)] {
    if (!handle_ && !has_come()) return;
    waiting_.reset();
    on_end();
  };
  waiting_ = handle_ ? loop.on_readable(handle_.get(), look) : loop.every(kLookInterval, look);
}

std::optional<ProcessInfo> ProcessEnd::process() const {
  auto process = read_process(pid_);
  return process && process->start_time == start_time_ ? process : std::nullopt;
}

bool ProcessEnd::has_come() const {
  const auto now = process();
  return !now || now->is_dead();
}

std::optional<ExitStatus> ProcessEnd::status() const {
  if (const auto zombie = process(); zombie && zombie->is_dead())
    return ExitStatus::from_wait_status(zombie->wait_status);
  PidfdInfo info{.mask = kPidfdInfoExit};
  if (!handle_ || ::ioctl(handle_.get(), _IOWR(0xFF, 11, PidfdInfo), &info) != 0 || (info.mask & kPidfdInfoExit) == 0)
    return std::nullopt;
  return ExitStatus::from_wait_status(info.wait_status);
}

}  // namespace rankwatch
