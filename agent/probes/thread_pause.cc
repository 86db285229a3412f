#include "agent/probes/thread_pause.h"

#include <sys/ptrace.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "agent/probes/arch/processor.h"
#include "agent/probes/interrupted_call.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

constexpr std::uint64_t kMostStack = 256 << 10;
constexpr Millis kStopTimeout = 1s;  // a thread must get a processor before it can stop
constexpr std::chrono::microseconds kShortestNap = 50us;
constexpr std::chrono::microseconds kLongestNap = 5ms;

std::atomic<int> open_pauses{0};
std::atomic<bool> pauses_must_end{false};

// A traced thread. All calls must come from the thread that made it.
class Tracee {
 public:
  struct Stop {
    StoppedRegisters registers{};
    bool is_at_system_call = false;  // at its entry or its exit
    bool is_group_stop = false;
    int signal = 0;  // that the thread is about to receive
  };

  Tracee(Pid pid, int tid) : pid_{pid}, tid_{tid} { ++open_pauses; }
  Tracee(const Tracee&) = delete;
  Tracee& operator=(const Tracee&) = delete;
  ~Tracee() { --open_pauses; }

  [[nodiscard]] bool interrupt() const {
    return ::ptrace(PTRACE_SEIZE, tid_, nullptr, PTRACE_O_TRACESYSGOOD) == 0 &&
           ::ptrace(PTRACE_INTERRUPT, tid_, nullptr, nullptr) == 0;
  }

  // Nothing if the thread has ended. The stop is polled for, since the agent's own waitid takes the notice of it.
  [[nodiscard]] std::optional<Stop> await_stop() const {
    Stop stop;
    for (auto nap = kShortestNap; !read_registers(tid_, stop.registers);) {
      const auto thread = parse_stat(read_file(task_path(pid_, tid_, "stat")).value_or(""));
      if (thread ? thread->state == 'Z' : !file_exists(task_path(pid_, tid_, "stat"))) return std::nullopt;
      if (pauses_must_end) ::ptrace(PTRACE_INTERRUPT, tid_, nullptr, nullptr);
      std::this_thread::sleep_for(nap);
      nap = std::min(nap + nap / 8, kLongestNap);
    }
    siginfo_t info{};
    if (::ptrace(PTRACE_GETSIGINFO, tid_, nullptr, &info) != 0) return std::nullopt;
    const bool is_event = info.si_code >> 8 == PTRACE_EVENT_STOP;
    stop.is_at_system_call = info.si_signo == SIGTRAP && info.si_code == (SIGTRAP | 0x80);
    stop.is_group_stop = is_event && info.si_signo != SIGTRAP;
    stop.signal = is_event || stop.is_at_system_call ? 0 : info.si_signo;
    return stop;
  }

  // The kernel discards such a signal, unless the thread is traced.
  [[nodiscard]] bool ignores(int signal) const {
    const auto status = read_file(task_path(pid_, tid_, "status")).value_or("");
    const auto has = [&](const char* set) { return (field_of(status, set, 16) >> (signal - 1) & 1) != 0; };
    const bool by_default = signal == SIGCHLD || signal == SIGWINCH || signal == SIGURG || signal == SIGCONT;
    return has("SigIgn") || (by_default && !has("SigCgt"));
  }

  void set(const StoppedRegisters& registers) const { write_registers(tid_, registers); }
  void run_to_system_call() const { ::ptrace(PTRACE_SYSCALL, tid_, nullptr, nullptr); }
  void release(int signal) const { ::ptrace(PTRACE_DETACH, tid_, nullptr, static_cast<long>(signal)); }

 private:
  Pid pid_;
  int tid_;
};

// A signal that the program handles, or that stops or ends it, cuts the call short as it would without us.
void complete(const Tracee& tracee, RestOfCall rest, Tracee::Stop stop) {
  bool is_inside_call = false;
  while (true) {
    if (stop.is_at_system_call && !std::exchange(is_inside_call, !is_inside_call)) {
      tracee.run_to_system_call();
    } else {
      if (stop.is_at_system_call) rest.add_result(system_call_result(stop.registers));
      const bool is_cut_short = stop.is_group_stop || (stop.signal != 0 && !tracee.ignores(stop.signal));
      if (rest.is_done() || is_cut_short || pauses_must_end) break;
      tracee.set(rest.next_call());
      tracee.run_to_system_call();
    }
    const auto next = tracee.await_stop();
    if (!next) return;
    stop = *next;
  }
  tracee.set(rest.on_return());
  tracee.release(stop.signal);
}

// The stop is awaited for as long as it takes, since a call that it cuts short must be completed however late.
void trace(Pid pid, int tid, int memory, const Mappings& mappings, std::promise<PausedThread>& result) {
  const Tracee tracee{pid, tid};
  auto stop = !pauses_must_end && tracee.interrupt() ? tracee.await_stop() : std::nullopt;
  if (!stop) return result.set_value({});
  auto& registers = stop->registers;
  PausedThread copy{stack_pointer(registers), program_counter(registers), in_dwarf_order(registers),
                    stack_from(memory, mappings, stack_pointer(registers))};
  const auto call = call_left_by(tid, Memory{memory}, registers);
  auto rest = call ? std::optional{RestOfCall{pid, memory, registers, *call}} : std::nullopt;
  const bool has_rest = rest && !rest->is_done();
  if (!has_rest) {
    if (call && must_be_repeated(*call, system_call_result(registers)))
      tracee.set(repeating_call(pid, tid, stop->signal, registers, *call));
    tracee.release(stop->signal);
  }
  result.set_value(std::move(copy));
  if (has_rest) complete(tracee, std::move(*rest), *stop);
}

}  // namespace

std::string stack_from(int memory, const Mappings& mappings, std::uint64_t sp) {
  const auto* mapping = mapping_at(mappings, sp);
  return mapping != nullptr ? read_at(memory, sp, std::min(kMostStack, mapping->end - sp)) : "";
}

std::optional<PausedThread> copy_running_thread(Pid pid, int tid, int memory, const Mappings& mappings) {
  std::promise<PausedThread> promise;
  auto copy = promise.get_future();
  std::thread{[pid, tid, memory = duplicate(memory), mappings, promise = std::move(promise)]() mutable {
    try {
      trace(pid, tid, memory.get(), mappings, promise);
    } catch (const std::exception&) {
      return;  // the broken promise tells the caller
    }
  }}.detach();
  if (copy.wait_for(kStopTimeout) != std::future_status::ready) return std::nullopt;
  return copy.get();
}

void end_all_pauses() {
  pauses_must_end = true;
  for (const auto deadline = monotonic_now() + kStopTimeout; open_pauses > 0 && monotonic_now() < deadline;)
    std::this_thread::sleep_for(kLongestNap);
}

}  // namespace rankwatch
