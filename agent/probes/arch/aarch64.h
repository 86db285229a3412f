// The registers and machine code of aarch64 (Linux's arch/arm64, and Arm's AAPCS64 and DWARF supplement).
// x86_64.h describes each name. Include processor.h, not this.
#pragma once

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <optional>
#include <vector>

#include "agent/probes/native/memory.h"
#include "agent/probes/proc/proc.h"

namespace rankwatch {

constexpr int kFramePointer = 29;
constexpr int kReturnAddress = 30;  // the link register
constexpr int kStackPointer = 31;
constexpr int kProgramCounter = 32;
inline constexpr std::array kCalleeSaved{19, 20, 21, 22, 23, 24, 25, 26, 27, 28, kFramePointer};

using StoppedRegisters = user_regs_struct;

inline bool read_registers(int tid, StoppedRegisters& r) {
  iovec place{&r, sizeof r};
  return ::ptrace(PTRACE_GETREGSET, tid, long{NT_PRSTATUS}, &place) == 0;
}

inline void write_registers(int tid, StoppedRegisters r) {
  iovec place{&r, sizeof r};
  ::ptrace(PTRACE_SETREGSET, tid, long{NT_PRSTATUS}, &place);
}

inline std::uint64_t stack_pointer(const StoppedRegisters& r) { return r.sp; }
inline std::uint64_t program_counter(const StoppedRegisters& r) { return r.pc; }
inline std::vector<std::uint64_t> in_dwarf_order(const StoppedRegisters& r) {
  return {std::begin(r.regs), std::end(r.regs)};
}

struct LeftCall {
  std::uint64_t number = 0;
  std::array<std::uint64_t, 6> arguments{};
};

constexpr std::uint32_t kSystemCallInstruction = 0xD4000001;  // svc #0
constexpr Address kCallSize = 4;

// The result has taken the place of the first argument. The kernel still has that, and from Linux 5.3 tells it for a
// stop that it takes for seccomp's, which it decides by the stop's siginfo. Putting the call's number back would show
// it too, but newer kernels then overwrite it.
inline std::optional<LeftCall> call_left_by(int tid, const Memory& memory, const StoppedRegisters& r) {
  siginfo_t real{};
  if (memory.read<std::uint32_t>(r.pc - kCallSize) != kSystemCallInstruction ||
      ::ptrace(PTRACE_GETSIGINFO, tid, nullptr, &real) != 0)
    return std::nullopt;
  siginfo_t of_seccomp{};
  of_seccomp.si_signo = SIGTRAP;
  of_seccomp.si_code = SIGTRAP | PTRACE_EVENT_SECCOMP << 8;
  __ptrace_syscall_info call{};
  ::ptrace(PTRACE_SETSIGINFO, tid, nullptr, &of_seccomp);
  ::ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof call, &call);
  ::ptrace(PTRACE_SETSIGINFO, tid, nullptr, &real);
  if (call.op != PTRACE_SYSCALL_INFO_SECCOMP) return std::nullopt;
  return LeftCall{r.regs[8], {call.seccomp.args[0], r.regs[1], r.regs[2], r.regs[3], r.regs[4], r.regs[5]}};
}

inline long system_call_result(const StoppedRegisters& r) { return static_cast<long>(r.regs[0]); }
inline void set_system_call_result(StoppedRegisters& r, long result) { r.regs[0] = result; }

inline StoppedRegisters before_system_call(StoppedRegisters r, const LeftCall& call) {
  r.pc -= kCallSize;
  r.regs[8] = call.number;
  std::copy(call.arguments.begin(), call.arguments.end(), r.regs);
  return r;
}

// The kernel has decided on a restart before the stop, so it cannot be asked to.
inline StoppedRegisters repeating_call(Pid pid, int tid, int signal, StoppedRegisters r, const LeftCall& call) {
  const auto status = read_file(task_path(pid, tid, "status")).value_or("");
  const auto set = [&](const char* name) { return field_of(status, name, 16); };
  const auto due = ((set("SigPnd") | set("ShdPnd")) & ~set("SigBlk")) | (signal != 0 ? 1ULL << (signal - 1) : 0);
  return (due & set("SigCgt")) != 0 ? r : before_system_call(r, call);
}

// Pointer authentication signs a return address in the bits above those of an address.
inline Address code_address(Address saved) { return saved & ((Address{1} << 48) - 1); }

// The lowest `bits` of `value` as a signed number.
inline std::int64_t sign_extended(std::uint64_t value, int bits) {
  return static_cast<std::int64_t>(value << (64 - bits)) >> (64 - bits);
}

inline std::optional<Address> call_target(std::string_view instruction, Address return_address) {
  const auto word = plain_at<std::uint32_t>(instruction, 0).value_or(0);
  if (word >> 26 != 0b100101) return std::nullopt;  // bl
  return return_address - kCallSize + sign_extended(word, 26) * 4;
}

// An entry starts with `adrp x16, PAGE` and `ldr x17, [x16, OFFSET]`, perhaps after `bti c`.
inline std::optional<Address> plt_slot(const Memory& memory, Address code) {
  if (memory.read<std::uint32_t>(code) == 0xD503245F) code += 4;
  const auto [adrp, ldr] = memory.read<std::array<std::uint32_t, 2>>(code).value_or(std::array<std::uint32_t, 2>{});
  if ((adrp & 0x9F00001F) != 0x90000010 || (ldr & 0xFFC003FF) != 0xF9400211) return std::nullopt;
  const auto pages = sign_extended((adrp >> 5 << 2) | (adrp >> 29 & 3), 21);
  return (code & ~Address{0xFFF}) + pages * 0x1000 + Address{ldr >> 10 & 0xFFF} * 8;
}

// That code is `mov x8, #139` (rt_sigreturn) and `svc #0`. The stack then holds a siginfo and a ucontext.
inline std::optional<Address> registers_in_signal_frame(const Memory& memory, Address pc, Address sp) {
  constexpr Address kRegistersInFrame = 128 + 176 + 8;
  constexpr std::array<std::uint32_t, 2> kReturnFromSignal{0xD2801168, kSystemCallInstruction};
  if (memory.read<std::array<std::uint32_t, 2>>(pc) != kReturnFromSignal) return std::nullopt;
  return sp + kRegistersInFrame;
}

}  // namespace rankwatch
