// Finds CPython in a process, and tells its version.
#pragma once

#include "agent/probes/native/loaded_objects.h"
#include "agent/probes/native/native_stack.h"

namespace rankwatch {

struct Interpreter {
  Address runtime = 0;  // of _PyRuntime
  int minor = 0;        // 0 if nothing tells it, which is so only from 3.10 to 3.12
};

// An interpreter that exports its symbols, as any must that loads extension modules. It opens no file.
std::optional<Interpreter> exported_interpreter(Pid pid, const Memory& memory);

// One that is linked into the program and exports nothing, by the program's symbol table or sections.
std::optional<Interpreter> embedded_interpreter(const AddressSpace& space);

}  // namespace rankwatch
