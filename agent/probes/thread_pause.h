// Stops a running thread of a rank for a moment, with ptrace, in a way that its program cannot notice.
//
// Each pause has a tracer thread of its own. That thread may outlive the pause, to see an interrupted system call to
// its end. When it ends, the kernel lets go of the rank's thread, so no rank stays stopped even if the agent is killed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/probes/proc/proc.h"

namespace rankwatch {

struct PausedThread {
  std::uint64_t sp = 0;
  std::uint64_t pc = 0;
  std::vector<std::uint64_t> registers;  // in DWARF's order; empty if the thread cannot be traced
  std::string stack;                     // from sp upwards
};

// The start of the stack that `sp` points into. `memory` is an open /proc/PID/mem.
std::string stack_from(int memory, const Mappings& mappings, std::uint64_t sp);

// Nothing if the thread does not stop within a second. Throws if no thread can be started.
std::optional<PausedThread> copy_running_thread(Pid pid, int tid, int memory, const Mappings& mappings);

// Call it before the agent exits. A thread that is still blocked in the rest of a call returns from it at once.
void end_all_pauses();

}  // namespace rankwatch
