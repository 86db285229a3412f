// Prints the row of agent/probes/python/python_layout.cc for the CPython whose headers it is compiled against:
//
//   I=$(python3.X -c 'import sysconfig; print(sysconfig.get_path("include"))')
//   cc -DPy_BUILD_CORE -I$I -I$I/internal scripts/python-layout.c -o layout && ./layout
//
// Up to 3.12 the numbers are offsets of members. From 3.13 they are the places in _Py_DebugOffsets that hold them.
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <stdio.h>
#if PY_MINOR_VERSION >= 9
#include <pycore_interp.h>
#include <pycore_runtime.h>
#else
#include <pycore_pystate.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <pycore_frame.h>
#endif

#define NUMBER(name, value) printf(".%s = %zu, ", #name, (size_t)(value))
#define MEMBER(name, type, member) NUMBER(name, offsetof(type, member))
#define PUBLISHED(name, member) MEMBER(name, _Py_DebugOffsets, member)

int main(void) {
  printf("{.minor = %d, ", PY_MINOR_VERSION);
#if PY_MINOR_VERSION >= 13
  PUBLISHED(runtime_interpreters, runtime_state.interpreters_head);
  PUBLISHED(interpreter_next, interpreter_state.next);
  PUBLISHED(interpreter_threads, interpreter_state.threads_head);
  PUBLISHED(interpreter_modules, interpreter_state.imports_modules);
  PUBLISHED(thread_next, thread_state.next);
  PUBLISHED(thread_id, thread_state.native_thread_id);
  PUBLISHED(thread_frame, thread_state.current_frame);
  PUBLISHED(frame_back, interpreter_frame.previous);
  PUBLISHED(frame_code, interpreter_frame.executable);
  PUBLISHED(frame_position, interpreter_frame.instr_ptr);
  PUBLISHED(frame_locals, interpreter_frame.localsplus);
  PUBLISHED(frame_owner, interpreter_frame.owner);
  PUBLISHED(code_file, code_object.filename);
  PUBLISHED(code_name, code_object.name);
  PUBLISHED(code_first_line, code_object.firstlineno);
  PUBLISHED(code_lines, code_object.linetable);
  PUBLISHED(code_local_names, code_object.localsplusnames);
  PUBLISHED(code_bytecode, code_object.co_code_adaptive);
  PUBLISHED(object_size, bytes_object.ob_size);
  PUBLISHED(bytes_data, bytes_object.ob_sval);
  PUBLISHED(string_state, unicode_object.state);
  PUBLISHED(ascii_data, unicode_object.asciiobject_size);
#if PY_MINOR_VERSION >= 14
  PUBLISHED(frame_thread_copy, interpreter_frame.tlbc_index);
  PUBLISHED(code_thread_copies, code_object.co_tlbc);
#endif
  PUBLISHED(interpreter_collecting, gc.collecting);
  PUBLISHED(interpreter_collector, interpreter_state.gc);
#else
  MEMBER(runtime_interpreters, _PyRuntimeState, interpreters.head);
  MEMBER(interpreter_next, PyInterpreterState, next);
#if PY_MINOR_VERSION >= 12
  MEMBER(interpreter_modules, PyInterpreterState, imports.modules);
#else
  MEMBER(interpreter_modules, PyInterpreterState, modules);
#endif
#if PY_MINOR_VERSION >= 11
  MEMBER(interpreter_threads, PyInterpreterState, threads.head);
  MEMBER(thread_next, PyThreadState, next);
  MEMBER(thread_id, PyThreadState, native_thread_id);
  MEMBER(thread_frame, PyThreadState, cframe);
  MEMBER(cframe_frame, _PyCFrame, current_frame);
  MEMBER(frame_back, _PyInterpreterFrame, previous);
  MEMBER(frame_code, _PyInterpreterFrame, f_code);
  MEMBER(frame_position, _PyInterpreterFrame, prev_instr);
  MEMBER(frame_locals, _PyInterpreterFrame, localsplus);
#if PY_MINOR_VERSION == 11
  MEMBER(frame_owner, _PyInterpreterFrame, is_entry);
#else
  MEMBER(frame_owner, _PyInterpreterFrame, owner);
#endif
#else
  MEMBER(interpreter_threads, PyInterpreterState, tstate_head);
  MEMBER(thread_next, PyThreadState, next);
  MEMBER(thread_id, PyThreadState, thread_id);
  MEMBER(thread_frame, PyThreadState, frame);
  MEMBER(frame_back, PyFrameObject, f_back);
  MEMBER(frame_code, PyFrameObject, f_code);
  MEMBER(frame_position, PyFrameObject, f_lasti);
  MEMBER(frame_locals, PyFrameObject, f_localsplus);
#endif
  MEMBER(code_file, PyCodeObject, co_filename);
  MEMBER(code_name, PyCodeObject, co_name);
  MEMBER(code_first_line, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION >= 10
  MEMBER(code_lines, PyCodeObject, co_linetable);
#else
  MEMBER(code_lines, PyCodeObject, co_lnotab);
#endif
#if PY_MINOR_VERSION >= 11
  MEMBER(code_local_names, PyCodeObject, co_localsplusnames);
  MEMBER(code_bytecode, PyCodeObject, co_code_adaptive);
#else
  MEMBER(code_local_names, PyCodeObject, co_varnames);
#endif
  MEMBER(object_size, PyVarObject, ob_size);
  MEMBER(bytes_data, PyBytesObject, ob_sval);
  MEMBER(string_state, PyASCIIObject, state);
  NUMBER(ascii_data, sizeof(PyASCIIObject));
#if PY_MINOR_VERSION >= 9
  MEMBER(interpreter_collecting, PyInterpreterState, gc.collecting);
#else
  MEMBER(interpreter_collecting, _PyRuntimeState, gc.collecting);
#endif
#endif
  puts("},");
  return 0;
}
