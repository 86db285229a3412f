#include "agent/probes/proc/system_call.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>

#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

enum class Operand { nothing, descriptor, path, second_path, poll_list, select_sets, epoll_set, futex, lock };
enum class Timeout { none, milliseconds, timespec, timeval, clock_sleep, futex };

struct CallForm {
  Address number;
  const char* name;
  Operand operand = Operand::nothing;
  Timeout timeout = Timeout::none;
  int timeout_argument = 0;
};

// Variants of a call share its name.
constexpr auto kForms = std::to_array<CallForm>({
    {SYS_read, "read", Operand::descriptor},
    {SYS_readv, "read", Operand::descriptor},
    {SYS_pread64, "read", Operand::descriptor},
    {SYS_getdents64, "read", Operand::descriptor},
    {SYS_write, "write", Operand::descriptor},
    {SYS_writev, "write", Operand::descriptor},
    {SYS_pwrite64, "write", Operand::descriptor},
    {SYS_sendfile, "write", Operand::descriptor},
    {SYS_recvfrom, "recv", Operand::descriptor},
    {SYS_recvmsg, "recv", Operand::descriptor},
    {SYS_sendto, "send", Operand::descriptor},
    {SYS_sendmsg, "send", Operand::descriptor},
    {SYS_accept, "accept", Operand::descriptor},
    {SYS_accept4, "accept", Operand::descriptor},
    {SYS_connect, "connect", Operand::descriptor},
    {SYS_ioctl, "ioctl", Operand::descriptor},
    {SYS_close, "close", Operand::descriptor},
    {SYS_fsync, "fsync", Operand::descriptor},
    {SYS_fdatasync, "fsync", Operand::descriptor},
    {SYS_sync_file_range, "fsync", Operand::descriptor},
    {SYS_syncfs, "fsync"},
    {SYS_sync, "fsync"},
    {SYS_msync, "fsync"},
    {SYS_flock, "lock", Operand::lock},
    {SYS_fcntl, "lock", Operand::lock},
    {SYS_openat, "open", Operand::second_path},
    {SYS_newfstatat, "stat", Operand::second_path},
    {SYS_statx, "stat", Operand::second_path},
    {SYS_ppoll, "poll", Operand::poll_list, Timeout::timespec, 2},
    {SYS_pselect6, "poll", Operand::select_sets, Timeout::timespec, 4},
    {SYS_epoll_pwait, "poll", Operand::epoll_set, Timeout::milliseconds, 3},
    {SYS_epoll_pwait2, "poll", Operand::epoll_set, Timeout::timespec, 3},
    {SYS_futex, "futex", Operand::futex, Timeout::futex, 3},
    {SYS_nanosleep, "sleep", Operand::nothing, Timeout::timespec, 0},
    {SYS_clock_nanosleep, "sleep", Operand::nothing, Timeout::clock_sleep, 2},
    {SYS_rt_sigsuspend, "pause"},
    {SYS_rt_sigtimedwait, "pause", Operand::nothing, Timeout::timespec, 2},
    {SYS_wait4, "wait"},
    {SYS_waitid, "wait"},
    {SYS_restart_syscall, "resumed"},  // a timed call that goes on after a stop
#ifdef SYS_open                        // newer architectures have only the variants above
    {SYS_open, "open", Operand::path},
    {SYS_stat, "stat", Operand::path},
    {SYS_lstat, "stat", Operand::path},
    {SYS_poll, "poll", Operand::poll_list, Timeout::milliseconds, 2},
    {SYS_select, "poll", Operand::select_sets, Timeout::timeval, 4},
    {SYS_epoll_wait, "poll", Operand::epoll_set, Timeout::milliseconds, 3},
    {SYS_pause, "pause"},
#endif
});

constexpr Address kMostDescriptors = 1024;
constexpr std::size_t kMostConnections = 64;

Millis length_of(const timespec& time) {
  constexpr long kCentury = 100L * 365 * 24 * 3600;
  return std::chrono::seconds{std::clamp(time.tv_sec, 0L, kCentury)} + Millis{time.tv_nsec / 1000000};
}

class CallReader {
 public:
  CallReader(const ProcessCapture& process, const ThreadCapture& thread, const Sharing& sharing)
      : pid_{process.process.pid},
        memory_{process.memory},
        words_{thread.call},
        sharing_{sharing},
        on_pipe_{contains(thread.thread.wchan, "pipe")} {}

  SystemCall read(const CallForm& form) {
    call_ = {.name = form.name, .timeout = timeout(form)};
    const bool polls_nothing = form.operand == Operand::poll_list && argument(1) == 0;
    if (polls_nothing) call_.name = call_.timeout ? "sleep" : "pause";
    if (call_.name == "pause") {
      const auto caught = field_of(read_file(proc_path(pid_, "status")).value_or(""), "SigCgt", 16);
      call_.may_await_alarm = ((caught >> (SIGALRM - 1)) & 1U) != 0;
    }
    switch (form.operand) {
      case Operand::nothing:
        break;
      case Operand::descriptor:
        add_descriptor(argument(0));
        break;
      case Operand::path:
        add_path(argument(0));
        break;
      case Operand::second_path:
        add_path(argument(1));
        break;
      case Operand::poll_list:
        add_poll_list();
        break;
      case Operand::select_sets:
        add_select_sets();
        break;
      case Operand::epoll_set:
        add_epoll_set();
        break;
      case Operand::futex:
        add_futex();
        break;
      case Operand::lock:
        add_lock();
        break;
    }
    return call_;
  }

 private:
  [[nodiscard]] Address argument(int index) const { return words_.at(index + 1); }

  [[nodiscard]] std::optional<Millis> timeout(const CallForm& form) const {
    const auto value = argument(form.timeout_argument);
    if (form.timeout == Timeout::none) return std::nullopt;
    if (form.timeout == Timeout::milliseconds) {
      return static_cast<int>(value) < 0 ? std::nullopt : std::optional{Millis{static_cast<int>(value)}};
    }
    auto time = memory_.read<timespec>(value);
    if (!time) return std::nullopt;
    if (form.timeout == Timeout::timeval) time->tv_nsec *= 1000;

    std::optional<clockid_t> deadline_clock;
    if (form.timeout == Timeout::clock_sleep && (argument(1) & TIMER_ABSTIME) != 0) {
      deadline_clock = static_cast<clockid_t>(argument(0));
    } else if (form.timeout == Timeout::futex && (argument(1) & FUTEX_CMD_MASK) != FUTEX_WAIT) {
      deadline_clock = (argument(1) & FUTEX_CLOCK_REALTIME) != 0 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    }
    timespec now{};
    if (deadline_clock) ::clock_gettime(*deadline_clock, &now);
    return std::max(length_of(*time) - length_of(now), 0ms);
  }

  void add_processes(const std::set<Pid>& pids) {
    const auto add = [](auto& list, auto value) {
      if (std::find(list.begin(), list.end(), value) == list.end()) list.push_back(value);
    };
    for (const Pid pid : pids) {
      const auto rank = sharing_.rank_of(pid);
      if (pid == pid_ || !rank) continue;
      if (rank == sharing_.rank_of(pid_)) {
        add(call_.helpers, pid);
      } else {
        add(call_.local_peers, *rank);
      }
    }
  }

  [[nodiscard]] std::optional<struct stat> status_of(Address fd) const {
    struct stat status {};
    if (::stat(proc_path(pid_, strf("fd/{}", static_cast<int>(fd))).c_str(), &status) != 0) return std::nullopt;
    return status;
  }

  void add_descriptor(Address fd) {
    const auto target = sharing_.target_of(pid_, static_cast<int>(fd));
    if (const auto* socket = sharing_.tcp_socket(target)) {
      call_.on_listener |= socket->listening;
      call_.has_request |= socket->listening && sharing_.has_request(*socket);
      if (socket->listening || call_.connections.size() >= kMostConnections) return;
      call_.connections.push_back(socket->connection);
      if (call_.address.empty()) call_.address = socket->remote;
    } else if (target.starts_with('/')) {
      call_.path = target;
      // A named pipe is told by the wait channel, not by stat(2), which would hang on a dead file system.
      if (on_pipe_) add_processes(sharing_.other_ends(target));
    } else if (starts_with_any(target, {"pipe:", "socket:"})) {
      call_.on_listener |= call_.name == "accept";
      add_processes(sharing_.other_ends(target));
    }
  }

  void add_path(Address text) {
    const auto bytes = memory_.bytes(text, 1024);
    call_.path = bytes.substr(0, bytes.find('\0'));
  }

  void add_poll_list() {
    for (Address index = 0; index < std::min(argument(1), kMostDescriptors); ++index) {
      if (const auto entry = memory_.read<pollfd>(argument(0) + index * sizeof(pollfd))) add_descriptor(entry->fd);
    }
  }

  void add_select_sets() {
    const auto count = std::min(argument(0) & 0xFFFFFFFFU, kMostDescriptors);
    for (const int set : {1, 2}) {
      const auto bits = memory_.bytes(argument(set), (count + 7) / 8);
      for (Address fd = 0; fd < count && fd / 8 < bits.size(); ++fd) {
        if (((bits[fd / 8] >> (fd % 8)) & 1) != 0) add_descriptor(fd);
      }
    }
    if (count == 0 && call_.timeout) call_.name = "sleep";  // time.sleep, up to Python 3.10
  }

  void add_epoll_set() {
    const auto info = read_file(proc_path(pid_, strf("fdinfo/{}", static_cast<int>(argument(0))))).value_or("");
    for (const auto& line : split(info, "\n")) {
      if (line.starts_with("tfd:")) add_descriptor(field_of(line, "tfd"));
    }
  }

  // A contended mutex of glibc's holds 2, and its third int is its owner.
  void add_futex() {
    const auto words = memory_.read<std::array<int, 3>>(argument(0));
    if ((argument(1) & FUTEX_CMD_MASK) == FUTEX_WAIT && static_cast<int>(argument(2)) == 2 && words)
      call_.lock_owner = std::max(words->back(), 0);
    if (const auto* mapping = mapping_at(sharing_.mappings(pid_), argument(0)))
      add_processes(sharing_.sharers(*mapping));
  }

  // A line of /proc/locks is "1: FLOCK ADVISORY WRITE 1234 08:01:5678 0 EOF". Waiters have "->" after the number.
  void add_lock() {
    call_.path = sharing_.target_of(pid_, static_cast<int>(argument(0)));
    const auto status = status_of(argument(0));
    if (!status) return;
    for (const auto& line : split(read_file("/proc/locks").value_or(""), "\n")) {
      const auto words = split(line, " ");
      if (words.size() < 6 || words[1] == "->" || !words[5].ends_with(strf(":{}", status->st_ino))) continue;
      const Pid pid = parse_number<int>(words[4]).value_or(0);
      // Some file systems show another device here than to stat(2), so a holder of the same path counts too.
      const auto files = open_files_of(pid);
      const bool is_same_file =
          words[5].starts_with(strf("{:02x}:{:02x}:", major(status->st_dev), minor(status->st_dev))) ||
          std::any_of(files.begin(), files.end(), [&](const OpenFile& file) { return file.target == call_.path; });
      if (pid <= 0 || !is_same_file) continue;
      call_.holder = {.pid = pid, .command = shortened(command_of(pid), 120), .rank = sharing_.rank_of(pid)};
      add_processes({pid});
      return;
    }
  }

  Pid pid_;
  Memory memory_;
  const std::vector<std::uint64_t>& words_;
  const Sharing& sharing_;
  bool on_pipe_;
  SystemCall call_;
};

}  // namespace

std::optional<SystemCall> describe_call(const ProcessCapture& process, const ThreadCapture& thread,
                                        const Sharing& sharing) {
  if (thread.call.empty()) return std::nullopt;
  const auto* form =
      std::find_if(kForms.begin(), kForms.end(), [&](const CallForm& f) { return f.number == thread.call[0]; });
  if (form == kForms.end()) return SystemCall{.name = strf("system call {}", thread.call[0])};
  return CallReader{process, thread, sharing}.read(*form);
}

}  // namespace rankwatch
