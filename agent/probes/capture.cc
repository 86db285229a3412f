#include "agent/probes/capture.h"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "agent/probes/arch/x86_64/registers.h"
#include "common/base/error.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostProcesses = 64;  // of one rank
constexpr std::uint64_t kMostStack = 256 << 10;
constexpr Millis kStopTimeout = 1s;          // a thread must get a processor before it can stop
constexpr long kRestartUnlessHandled = 514;  // the kernel's ERESTARTNOHAND

struct Target {
  Pid pid;
  int memory;
  Mappings mappings;
};

void copy_stack(const Target& target, ThreadCapture& capture) {
  const auto* mapping = mapping_at(target.mappings, capture.sp);
  if (mapping != nullptr)
    capture.stack = read_at(target.memory, capture.sp, std::min(kMostStack, mapping->end - capture.sp));
}

// False if the thread runs, or woke during the copy.
bool copy_sleeper(const Target& target, ThreadCapture& capture) {
  const auto path = task_path(target.pid, capture.thread.tid, "syscall");
  const auto text = read_file(path).value_or("");
  const auto words = split(text, " \n");
  if (words.size() < 3) return false;
  const auto hex = [](const std::string& word) { return parse_number<std::uint64_t>(word.substr(2), 16).value_or(0); };
  capture.sp = hex(words[words.size() - 2]);
  capture.pc = hex(words.back());
  copy_stack(target, capture);
  if (read_file(path) != text) return false;
  if (words.size() == 9) {
    capture.call = {parse_number<std::uint64_t>(words[0]).value_or(0)};
    std::transform(words.begin() + 1, words.begin() + 7, std::back_inserter(capture.call), hex);
  }
  return true;
}

// A thread that entered one of these calls just as it was stopped would see EINTR without any signal (signal(7)).
void hide_interruption(int tid, user_regs_struct registers) {
  constexpr std::array<unsigned long long, 17> kNotRestarted{
      SYS_epoll_wait,   SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_semop,   SYS_semtimedop,
      SYS_io_getevents, SYS_accept,      SYS_accept4,      SYS_recvfrom,        SYS_recvmsg, SYS_sendto,
      SYS_sendmsg,      SYS_read,        SYS_readv,        SYS_write,           SYS_writev};
  if (system_call_result(registers) != -EINTR) return;
  if (std::find(kNotRestarted.begin(), kNotRestarted.end(), system_call_number(registers)) == kNotRestarted.end())
    return;
  set_system_call_result(registers, -kRestartUnlessHandled);
  ::ptrace(PTRACE_SETREGS, tid, nullptr, &registers);
}

// If the thread stopped for a signal before it stopped for us, that signal must still reach it.
void release(int tid) {
  siginfo_t info{};
  const bool for_signal =
      ::ptrace(PTRACE_GETSIGINFO, tid, nullptr, &info) == 0 && info.si_code >> 8 != PTRACE_EVENT_STOP;
  ::ptrace(PTRACE_DETACH, tid, nullptr, static_cast<long>(for_signal ? info.si_signo : 0));
}

// False if the thread did not stop in time. It is then held until the calling thread ends, which must be soon.
bool copy_runner(const Target& target, ThreadCapture& capture) {
  const int tid = capture.thread.tid;
  capture.sp = capture.pc = 0;
  if (::ptrace(PTRACE_SEIZE, tid, nullptr, nullptr) != 0) return true;
  ::ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
  // The stop is polled for, since waitpid here could take a rank's exit status from the agent.
  user_regs_struct r{};
  for (const auto deadline = monotonic_now() + kStopTimeout; ::ptrace(PTRACE_GETREGS, tid, nullptr, &r) != 0;) {
    if (monotonic_now() > deadline || !file_exists(task_path(target.pid, tid, "stat"))) return false;
    std::this_thread::sleep_for(100us);
  }
  capture.sp = stack_pointer(r);
  capture.pc = program_counter(r);
  capture.registers = in_dwarf_order(r);
  copy_stack(target, capture);
  hide_interruption(tid, r);
  release(tid);
  return true;
}

std::string why_unreadable(int error) {
  if (error != EACCES && error != EPERM) return errno_text(error);
  const std::string scope{trim(read_file("/proc/sys/kernel/yama/ptrace_scope").value_or(""))};
  if (is_one_of(scope, {"2", "3"})) return "kernel.yama.ptrace_scope is " + scope + "; stacks need 0 or 1";
  return std::string{"permission denied: it runs as another user, or is not dumpable"} +
         (scope == "1" ? ", or kernel.yama.ptrace_scope is 1 and rankwatch did not start it" : "");
}

}  // namespace

RankCapture capture_states(Rank rank, const std::vector<ProcessInfo>& processes) {
  RankCapture capture{.rank = rank};
  for (const auto& info : processes) {
    if (capture.processes.size() == kMostProcesses) break;
    auto& process = capture.processes.emplace_back();
    process.process = {.pid = info.pid, .parent = info.parent, .name = info.name};
    for (const int tid : threads_of(info.pid)) {
      const auto read = [&](const char* entry) { return read_file(task_path(info.pid, tid, entry)).value_or(""); };
      const auto thread = parse_stat(read("stat"));
      if (!thread || thread->state == 'Z') continue;
      const auto wchan = read("wchan");
      process.threads.push_back({.thread = {.tid = tid,
                                            .name = thread->name,
                                            .state = {thread->state},
                                            .wchan = wchan == "0" ? "" : wchan,
                                            .wakes = field_of(read("status"), "voluntary_ctxt_switches"),
                                            .cpu = thread->cpu}});
    }
  }
  return capture;
}

void capture_stacks(RankCapture& rank, Depth depth, std::vector<UniqueFd>& descriptors) {
  for (auto& process : rank.processes) {
    const Pid pid = process.process.pid;
    auto memory = open_file(proc_path(pid, "mem"), O_RDONLY);
    if (!memory) {
      process.process.unreadable = why_unreadable(errno);
      continue;
    }
    process.memory = memory.get();
    descriptors.push_back(std::move(memory));
    if (depth == Depth::profile) continue;
    const Target target{.pid = pid, .memory = process.memory, .mappings = mappings_of(pid)};
    for (auto& thread : process.threads) {
      if (copy_sleeper(target, thread)) continue;
      if (copy_sleeper(target, thread)) continue;  // it may only have woken for a moment
      if (thread.thread.state != "D" && !copy_runner(target, thread)) return;
    }
  }
}

}  // namespace rankwatch
