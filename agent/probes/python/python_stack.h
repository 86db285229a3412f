// Reads the Python stacks of a CPython process from its memory. It needs no GIL and runs no code in the process.
#pragma once

#include <map>

#include "agent/probes/native/native_stack.h"
#include "agent/probes/python/python_frames.h"

namespace rankwatch {

struct PythonStacks {
  std::string version;
  std::string problem;
  std::map<int, PlacedFrames> threads;  // by the id that the thread has in its own PID namespace
};

class PythonReader {
 public:
  // Nothing if the process is not Python.
  static std::optional<PythonReader> of(const AddressSpace& space);
  // `runtime` is the address of _PyRuntime in Python 3.`minor`.
  PythonReader(const Memory& memory, int minor, Address runtime);

  [[nodiscard]] bool knows_version() const { return walker_ != nullptr; }
  // `tids` are the threads to read, the main one first. Later calls are cheaper than the first.
  PythonStacks read(const std::vector<int>& tids);
  [[nodiscard]] bool collects_garbage() const;

  // These two need a known version.
  PlacedFrames traceback_of(Address error) { return walker_->traceback_of(error); }
  [[nodiscard]] const PythonObjects& objects() const { return walker_->objects(); }

 private:
  int minor_;
  Address runtime_;
  std::shared_ptr<FrameWalker> walker_;  // null for a version that cannot be read
};

}  // namespace rankwatch
