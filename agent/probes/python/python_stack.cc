#include "agent/probes/python/python_stack.h"

#include "agent/probes/python/python_interpreter.h"
#include "common/base/strf.h"

namespace rankwatch {

std::optional<PythonReader> PythonReader::of(const AddressSpace& space) {
  auto interpreter = exported_interpreter(space.pid, space.memory);
  if (!interpreter) interpreter = embedded_interpreter(space);
  if (!interpreter) return std::nullopt;
  if (interpreter->minor != 0) return PythonReader{space.memory, interpreter->minor, interpreter->runtime};
  // With a wrong version's offsets, no chain of pointers leads to a frame.
  for (const int minor : {12, 11, 10}) {
    PythonReader reader{space.memory, minor, interpreter->runtime};
    if (!reader.read({space.pid}).threads.empty()) return reader;
  }
  return std::nullopt;
}

PythonReader::PythonReader(const Memory& memory, int minor, Address runtime) : minor_{minor}, runtime_{runtime} {
  if (const auto layout = python_layout(minor, memory, runtime))
    walker_ = std::make_shared<FrameWalker>(memory, *layout);
}

PythonStacks PythonReader::read(const std::vector<int>& tids) {
  PythonStacks stacks{.version = strf("3.{}", minor_)};
  if (!walker_) {
    stacks.problem = strf("no Python frames: this is Python {}, and 3.8 to 3.15 can be read", stacks.version);
  } else if (!tids.empty()) {
    stacks.threads = walker_->threads(runtime_, tids);
  }
  return stacks;
}

bool PythonReader::collects_garbage() const {
  if (!walker_) return false;
  const auto& memory = walker_->objects().memory();
  const auto& layout = walker_->objects().layout();
  const auto owner = minor_ == 8 ? runtime_ : memory.pointer(runtime_ + layout.runtime_interpreters);
  return memory.read<int>(owner + layout.interpreter_collecting) == 1;
}

}  // namespace rankwatch
