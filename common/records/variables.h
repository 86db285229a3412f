// What a rank's own program held and said at a snapshot: its variables, as text, and the lines of its source.
#pragma once

#include <string>
#include <vector>

#include "common/base/fields.h"
#include "common/base/ids.h"
#include "common/base/text.h"

namespace rankwatch {

struct Variable {
  std::string name;   // a Python expression, such as "self.step" or "len(queue)"
  std::string value;  // as Python would print it. Empty only in a difference: the rank has no such variable.
  RANKWATCH_FIELDS(name, value)
  bool operator==(const Variable&) const = default;
};

// Of one Python frame. It is a frame of the user's code, or one of the few in libraries that say what is being loaded
// or gathered.
struct FrameVariables {
  Pid pid = 0;
  int tid = 0;
  std::string function;
  std::string file;
  int line = 0;
  std::vector<Variable> variables;
  RANKWATCH_FIELDS(pid, tid, function, file, line, variables)
};

// The frames of an exception that ends a process, innermost first. Of a chain of errors, the original one's come first.
struct Raised {
  static constexpr auto kType = "raised";
  Rank rank = 0;
  Pid pid = 0;
  std::vector<FrameVariables> frames;
  RANKWATCH_FIELDS(rank, pid, frames)
};

// Lines of a file of the user's code, near a line on which a rank was seen.
struct SourceLines {
  static constexpr auto kType = "source";
  std::string file;  // as frames name it
  int first_line = 0;
  Strings lines;
  bool is_newer = false;  // the file had changed since the job began
  RANKWATCH_FIELDS(file, first_line, lines, is_newer)
};

// What the probes may read of the ranks' programs.
struct ProgramAccess {
  bool reads_variables = false;
  Strings own_packages;  // the installed packages that are the user's program
  RANKWATCH_FIELDS(reads_variables, own_packages)
};

}  // namespace rankwatch
