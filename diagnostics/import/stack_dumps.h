// Stacks in a log: faulthandler's, py-spy's, gdb's, c10's, the backtraces of glibc, Open MPI, UCX and ps-lite, and
// those of parsers/error_frames.h.
#pragma once

#include <optional>
#include <string_view>

#include "common/records/stacks.h"

namespace rankwatch {

struct DumpLine {
  enum class Kind { process, thread, frame };

  Kind kind = Kind::frame;
  int pid = 0;
  std::optional<Rank> local_rank;
  bool is_first = false;  // of a process's threads: the main one, or the one that crashed
  bool is_of_error = false;
  int number = -1;  // of a frame, where they are numbered
  Frame frame;
};

// `in_dump`: the line before was part of one. faulthandler's and py-spy's frames are told by that alone.
std::optional<DumpLine> parse_dump_line(std::string_view text, bool in_dump);

// The name of a thread whose dump marks it as the main one, or as the one that crashed.
constexpr auto kFirstThread = "first";
// The name of a thread whose stack a runtime has printed with its error.
constexpr auto kThreadOfError = "error";
void put_main_thread_first(ProcessStacks& process);

}  // namespace rankwatch
