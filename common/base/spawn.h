// Starting a program, through Boost.Process.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/base/environment.h"

namespace rankwatch {

struct Program {
  Strings command;  // the first word is a path; see find_program
  Environment environment;
  std::string directory;  // empty: ours
  int input = -1;         // -1: /dev/null
  int output = -1;
  int errors = -1;
  std::vector<int> inherited;  // other descriptors to keep open, under the same numbers
  bool dies_with_us = true;    // SIGKILL when the calling *thread* ends (PR_SET_PDEATHSIG)
};

// The child leads a new session, with default signal handling and no descriptors but the given ones.
// The caller reaps it. Throws Error if it could not be executed.
pid_t spawn(const Program& program);

}  // namespace rankwatch
