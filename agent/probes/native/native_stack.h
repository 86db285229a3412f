// Unwinds a captured thread by the call frame information that libdw reads from its binaries.
#pragma once

#include "agent/probes/capture.h"
#include "agent/probes/native/binary.h"

namespace rankwatch {

struct AddressSpace {
  Pid pid;
  Memory memory;
  Mappings mappings;
  Binaries& binaries;
};

Frames native_stack(const AddressSpace& space, const ThreadCapture& thread);

}  // namespace rankwatch
