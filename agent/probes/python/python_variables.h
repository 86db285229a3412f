// Reads the variables of the user's Python frames from a process's memory, as text.
//
// The process is not stopped, and none of its code runs. The work is bounded, and secrets are left out.
#pragma once

#include <deque>

#include "agent/probes/python/python_names.h"
#include "agent/probes/python/python_values.h"

namespace rankwatch {

class VariableReader {
 public:
  // `thread_of` gives our id for the thread that has a pthread_t, or 0.
  VariableReader(const PythonObjects& objects, Strings own_packages, std::function<int(Address)> thread_of)
      : objects_{objects},
        own_packages_{std::move(own_packages)},
        names_{objects},
        values_{objects, std::move(thread_of)} {}

  // Adds one thread's frames. Call it for the main thread first, since the later ones get what is left of the budget.
  void add(const PlacedFrames& stack, Pid pid, int tid);
  [[nodiscard]] std::vector<FrameVariables> finish();

 private:
  // An object that is still to be read.
  struct Pending {
    std::string name;  // the whole expression
    std::string last;  // its last part, as the program spells it
    Address object = 0;
    int depth = 0;
    bool is_mentioned = true;  // by the frame's code
  };

  std::vector<Variable> read(std::deque<Pending> pending, const std::set<std::string>& mentioned);
  std::vector<Variable> read_own(const FramePlace& place);
  std::vector<Variable> read_of_library(const Frame& frame, const FramePlace& place);
  void add_members(const Pending& owner, const PythonValue& value, const std::set<std::string>& mentioned,
                   std::deque<Pending>& pending);

  const PythonObjects& objects_;
  Strings own_packages_;
  PythonNames names_;
  PythonValues values_;
  std::vector<FrameVariables> frames_;
  Strings secrets_;  // a program may have copied them to other variables
  int reads_ = 0;
  std::size_t kept_ = 0;
};

}  // namespace rankwatch
