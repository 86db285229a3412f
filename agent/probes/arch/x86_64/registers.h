// The registers of x86-64: their names in ptrace(2), and their numbers in DWARF (System V ABI for AMD64).
#pragma once

#include <sys/user.h>

#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

namespace rankwatch {

// DWARF's numbers.
constexpr int kFramePointer = 6;
constexpr int kStackPointer = 7;
constexpr int kProgramCounter = 16;
inline constexpr std::array kCalleeSaved{3, kFramePointer, 12, 13, 14, 15};

inline std::uint64_t stack_pointer(const user_regs_struct& r) { return r.rsp; }
inline std::uint64_t program_counter(const user_regs_struct& r) { return r.rip; }

inline std::vector<std::uint64_t> in_dwarf_order(const user_regs_struct& r) {
  return {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15};
}

// These are for a thread that was stopped on its way out of a system call.
inline std::uint64_t system_call_number(const user_regs_struct& r) { return r.orig_rax; }
inline long system_call_result(const user_regs_struct& r) { return static_cast<long>(r.rax); }
inline void set_system_call_result(user_regs_struct& r, long result) { r.rax = result; }

// A 32-bit program numbers its system calls differently.
inline bool is_64_bit(const user_regs_struct& r) { return r.cs == 0x33; }

using SystemCallArguments = std::array<std::uint64_t, 6>;
inline SystemCallArguments system_call_arguments(const user_regs_struct& r) {
  return {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9};
}

// The registers with which a thread that has just left a system call goes back to its `syscall` instruction.
inline user_regs_struct before_system_call(user_regs_struct r, std::uint64_t number, const SystemCallArguments& words) {
  r.rip -= 2;
  r.rax = number;
  std::tie(r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9) = std::tuple_cat(words);
  return r;
}

}  // namespace rankwatch
