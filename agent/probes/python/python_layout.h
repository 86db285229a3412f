// Where CPython keeps what a stack reader needs, for each minor version on a 64-bit Linux.
#pragma once

#include <optional>

#include "agent/probes/native/memory.h"

namespace rankwatch {

// Byte offsets within the structure that each name starts with.
struct PythonLayout {
  int minor = 0;
  Address runtime_interpreters = 0;
  Address interpreter_next = 0;
  Address interpreter_threads = 0;
  Address interpreter_modules = 0;  // sys.modules
  Address thread_next = 0;
  Address thread_id = 0;  // up to 3.10 a pthread_t, then the kernel's
  Address thread_frame = 0;
  Address cframe_frame = 0;  // 3.11 and 3.12 reach the frame through a _PyCFrame
  Address frame_back = 0;
  Address frame_code = 0;
  Address frame_position = 0;
  Address frame_locals = 0;
  Address frame_owner = 0;  // 3.11: is_entry
  Address code_file = 0;
  Address code_name = 0;
  Address code_first_line = 0;
  Address code_lines = 0;
  Address code_local_names = 0;
  Address code_bytecode = 0;
  Address object_size = 0;
  Address bytes_data = 0;
  Address string_state = 0;
  Address ascii_data = 0;
  Address frame_thread_copy = 0;  // a free-threaded 3.14 has a copy of the bytecode for each thread
  Address code_thread_copies = 0;
  Address interpreter_collecting = 0;  // the garbage collector's flag; in 3.8 it is in the runtime
  Address interpreter_collector = 0;   // from 3.13, where the flag's offset counts from
  // `python_layout` works out the rest.
  Address frame_globals = 0;
  Address code_global_names = 0;
  Address code_flags = 0;
  Address tuple_items = 0;
  Address type_shared_keys = 0;
  bool free_threaded = false;
};

// `runtime` is the address of _PyRuntime. Nothing for a version that we do not know.
std::optional<PythonLayout> python_layout(int minor, const Memory& memory, Address runtime);

}  // namespace rankwatch
