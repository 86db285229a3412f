/* The names and numbers that differ between the architectures, for C and C++.
 * What the stack probe needs to know of registers and machine code is in agent/probes/arch/processor.h. */
#pragma once

#if defined(__x86_64__)

#define RANKWATCH_MACHINE "x86_64"
#define RANKWATCH_LOADER_FOLDER "/lib64"
#define RANKWATCH_LOADER_NAME "ld-linux-x86-64.so.2"
#define RANKWATCH_TID_IN_PTHREAD 720 /* in glibc's struct pthread */

/* The body of a function that calls its fifth argument with the other four, and returns a structure in memory. */
#define RANKWATCH_CALL_FIFTH_ARGUMENT \
  "sub $8, %rsp\n"                    \
  ".cfi_def_cfa_offset 16\n"          \
  "call *%r9\n"                       \
  "add $8, %rsp\n"                    \
  ".cfi_def_cfa_offset 8\n"           \
  "ret\n"

#elif defined(__aarch64__)

#define RANKWATCH_MACHINE "aarch64"
#define RANKWATCH_LOADER_FOLDER "/lib"
#define RANKWATCH_LOADER_NAME "ld-linux-aarch64.so.1"
#define RANKWATCH_TID_IN_PTHREAD 208

#define RANKWATCH_CALL_FIFTH_ARGUMENT \
  "stp x29, x30, [sp, -16]!\n"        \
  ".cfi_def_cfa_offset 16\n"          \
  ".cfi_offset x29, -16\n"            \
  ".cfi_offset x30, -8\n"             \
  "mov x29, sp\n"                     \
  "blr x4\n"                          \
  "ldp x29, x30, [sp], 16\n"          \
  ".cfi_restore x29\n"                \
  ".cfi_restore x30\n"                \
  ".cfi_def_cfa_offset 0\n"           \
  "ret\n"

#else
#error "rankwatch reads the registers and system calls of x86-64 and aarch64 only"
#endif

#define RANKWATCH_SYSTEM_LOADER RANKWATCH_LOADER_FOLDER "/" RANKWATCH_LOADER_NAME
/* Where Debian and Ubuntu keep libraries, with or without /usr before it. */
#define RANKWATCH_MULTIARCH_FOLDER "/lib/" RANKWATCH_MACHINE "-linux-gnu"
