// The part of taking stacks that Yama's scope 1 allows only to a rank's ancestor, and that therefore runs in the agent:
// opening its memory, and copying registers and stacks. Everything else is left to the probe process.
//
// A sleeping thread is never interrupted, since that would cut short or prolong its system call. A running one is held
// for as long as the copy takes; see thread_pause.h.
#pragma once

#include <vector>

#include "agent/probes/proc/child_history.h"
#include "agent/probes/proc/job_processes.h"
#include "common/base/unique_fd.h"
#include "common/records/stacks.h"

namespace rankwatch {

struct ThreadCapture {
  ThreadStack thread;  // without its frames and call
  int inner_tid = 0;   // its id in its own PID namespace
  std::uint64_t sp = 0;
  std::uint64_t pc = 0;
  std::vector<std::uint64_t> registers;  // of a thread that was running, in DWARF's order
  std::vector<std::uint64_t> call;       // of one in a system call: the number, then six arguments
  std::string stack;                     // from sp upwards
  RANKWATCH_FIELDS(thread, inner_tid, sp, pc, registers, call, stack)
};

struct ProcessCapture {
  ProcessStacks process;  // without its threads
  int memory = -1;        // an open /proc/PID/mem
  bool starts_children = false;
  std::vector<ThreadCapture> threads;
  RANKWATCH_FIELDS(process, memory, threads)
};

struct RankCapture {
  Rank rank = 0;
  std::vector<ProcessCapture> processes;
  bool has_more_processes = false;  // than are captured
  RANKWATCH_FIELDS(rank, processes)
};

enum class Depth { full, poll, profile, error };
constexpr std::array<std::string_view, 4> names_of(Depth /*unused*/) { return {"full", "poll", "profile", "error"}; }

// What a probe is to read.
struct ProbeTask {
  Depth depth = Depth::full;
  ProgramAccess access;
  Millis clock_offset{};  // of a profile: the coordinator's wall clock, less this node's
  // For Depth::error, which reads only the variables of this Python exception's frames.
  Pid failing = 0;
  std::uint64_t error = 0;
  RANKWATCH_FIELDS(depth, access, clock_offset, failing, error)
};

struct Capture {
  std::vector<RankCapture> ranks;
  ProbeTask task;
  RANKWATCH_FIELDS(ranks, task)
};

// Reads only the threads' states and wait channels. This never waits on a process.
RankCapture capture_states(Rank rank, const std::vector<ProcessInfo>& processes, ChildHistory& history);
// Adds registers and stacks, and puts the descriptors that `rank` refers to in `descriptors`. This may wait forever.
// For a profile or an error it only opens the memory.
void capture_stacks(RankCapture& rank, Depth depth, std::vector<UniqueFd>& descriptors);

}  // namespace rankwatch
