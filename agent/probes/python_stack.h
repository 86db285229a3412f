// Reads the Python stacks of a CPython process from its memory. It needs no GIL and runs no code in the process.
#pragma once

#include <map>

#include "agent/probes/native_stack.h"

namespace rankwatch {

struct PythonStacks {
  std::string version;  // empty if the process is not Python
  std::string problem;
  std::map<int, Frames> threads;  // by the kernel's thread id
};

// `tids` are the process's threads, the main one first.
PythonStacks python_stacks(const AddressSpace& space, const std::vector<int>& tids);
// `runtime` is the address of _PyRuntime in Python 3.`minor`.
PythonStacks python_stacks(const Memory& memory, int minor, Address runtime, const std::vector<int>& tids);

}  // namespace rankwatch
