// The registers and machine code of x86-64 (ptrace(2), and the System V ABI for AMD64). Include processor.h, not this.
#pragma once

#include <sys/ptrace.h>
#include <sys/user.h>

#include <array>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "agent/probes/native/memory.h"
#include "common/base/ids.h"

namespace rankwatch {

// DWARF's numbers.
constexpr int kFramePointer = 6;
constexpr int kStackPointer = 7;
constexpr int kProgramCounter = 16;
constexpr int kReturnAddress = kProgramCounter;  // the column that holds it in unwind tables
inline constexpr std::array kCalleeSaved{3, kFramePointer, 12, 13, 14, 15};

// Those of a thread that ptrace has stopped.
using StoppedRegisters = user_regs_struct;

// False if the thread has not stopped.
inline bool read_registers(int tid, StoppedRegisters& r) { return ::ptrace(PTRACE_GETREGS, tid, nullptr, &r) == 0; }
inline void write_registers(int tid, StoppedRegisters r) { ::ptrace(PTRACE_SETREGS, tid, nullptr, &r); }

inline std::uint64_t stack_pointer(const StoppedRegisters& r) { return r.rsp; }
inline std::uint64_t program_counter(const StoppedRegisters& r) { return r.rip; }

inline std::vector<std::uint64_t> in_dwarf_order(const StoppedRegisters& r) {
  return {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15};
}

struct LeftCall {
  std::uint64_t number = 0;
  std::array<std::uint64_t, 6> arguments{};
};

// The system call on whose way out the thread was interrupted. Nothing for a 32-bit program, which has other numbers.
inline std::optional<LeftCall> call_left_by(int /*tid*/, const Memory& /*memory*/, const StoppedRegisters& r) {
  if (r.cs != 0x33 || static_cast<long>(r.orig_rax) < 0) return std::nullopt;
  return LeftCall{r.orig_rax, {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}};
}

inline long system_call_result(const StoppedRegisters& r) { return static_cast<long>(r.rax); }
inline void set_system_call_result(StoppedRegisters& r, long result) { r.rax = result; }

// The registers with which a thread that has just left a system call goes back to its instruction, to make `call`.
inline StoppedRegisters before_system_call(StoppedRegisters r, const LeftCall& call) {
  r.rip -= 2;
  r.rax = call.number;
  std::tie(r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9) = std::tuple_cat(call.arguments);
  return r;
}

// The registers with which a thread makes a failed call again, unless it first runs the handler of a signal: that one
// is then the cause of the failure. `signal` is the one that it is about to receive, or 0.
inline StoppedRegisters repeating_call(Pid /*pid*/, int /*tid*/, int /*signal*/, StoppedRegisters r,
                                       const LeftCall& /*call*/) {
  constexpr long kRestartUnlessHandled = 514;  // the kernel's ERESTARTNOHAND
  set_system_call_result(r, -kRestartUnlessHandled);
  return r;
}

// A return address as the stack holds it, made an address of code.
inline Address code_address(Address saved) { return saved; }

constexpr Address kCallSize = 5;

// Where the kCallSize bytes before `return_address` lead, if they are a direct call.
inline std::optional<Address> call_target(std::string_view instruction, Address return_address) {
  const auto distance = plain_at<std::int32_t>(instruction, 1);
  return distance && instruction[0] == '\xE8' ? std::optional{return_address + *distance} : std::nullopt;
}

// If a PLT entry is at `code`, the address of the pointer that it jumps through.
inline std::optional<Address> plt_slot(const Memory& memory, Address code) {
  constexpr Address kLatestJump = 5;  // after endbr64 and a prefix
  const auto bytes = memory.bytes(code, kLatestJump + 6);
  const auto jump = bytes.find("\xFF\x25");
  if (jump > kLatestJump) return std::nullopt;
  return code + jump + 6 + plain_at<std::int32_t>(bytes, jump + 2).value_or(0);
}

// If the code at `pc` returns from a signal handler and has no unwind table, the address of the interrupted code's
// registers, in DWARF's order. Here the C library has a table for it.
inline std::optional<Address> registers_in_signal_frame(const Memory& /*memory*/, Address /*pc*/, Address /*sp*/) {
  return std::nullopt;
}

}  // namespace rankwatch
