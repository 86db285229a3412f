#include "agent/probes/python/python_layout.h"

#include <algorithm>
#include <array>

namespace rankwatch {
namespace {

// Printed by scripts/python-layout.c. From 3.13 the interpreter publishes its offsets at the start of _PyRuntime, and
// the numbers here say where.
// clang-format off
constexpr std::array<PythonLayout, 8> kLayouts{{
    {.minor=8, .runtime_interpreters=32, .interpreter_next=0, .interpreter_threads=8, .interpreter_modules=56,
     .thread_next=8, .thread_id=176, .thread_frame=24, .frame_back=24, .frame_code=32, .frame_position=104,
     .frame_locals=360, .code_file=104, .code_name=112, .code_first_line=40, .code_lines=120, .code_local_names=72,
     .object_size=16, .bytes_data=32, .string_state=32, .ascii_data=48, .interpreter_collecting=544},
    {.minor=9, .runtime_interpreters=32, .interpreter_next=0, .interpreter_threads=8, .interpreter_modules=856,
     .thread_next=8, .thread_id=176, .thread_frame=24, .frame_back=24, .frame_code=32, .frame_position=104,
     .frame_locals=360, .code_file=104, .code_name=112, .code_first_line=40, .code_lines=120, .code_local_names=72,
     .object_size=16, .bytes_data=32, .string_state=32, .ascii_data=48, .interpreter_collecting=816},
    {.minor=10, .runtime_interpreters=32, .interpreter_next=0, .interpreter_threads=8, .interpreter_modules=856,
     .thread_next=8, .thread_id=176, .thread_frame=24, .frame_back=24, .frame_code=32, .frame_position=96,
     .frame_locals=352, .code_file=104, .code_name=112, .code_first_line=40, .code_lines=120, .code_local_names=72,
     .object_size=16, .bytes_data=32, .string_state=32, .ascii_data=48, .interpreter_collecting=816},
    {.minor=11, .runtime_interpreters=40, .interpreter_next=0, .interpreter_threads=16, .interpreter_modules=888,
     .thread_next=8, .thread_id=160, .thread_frame=56, .cframe_frame=8, .frame_back=48, .frame_code=32,
     .frame_position=56, .frame_locals=72, .frame_owner=68, .code_file=112, .code_name=120, .code_first_line=72,
     .code_lines=136, .code_local_names=96, .code_bytecode=184, .object_size=16, .bytes_data=32, .string_state=32,
     .ascii_data=48, .interpreter_collecting=848},
    {.minor=12, .runtime_interpreters=40, .interpreter_next=0, .interpreter_threads=72, .interpreter_modules=944,
     .thread_next=8, .thread_id=144, .thread_frame=56, .cframe_frame=0, .frame_back=8, .frame_code=0,
     .frame_position=56, .frame_locals=72, .frame_owner=70, .code_file=112, .code_name=120, .code_first_line=68,
     .code_lines=136, .code_local_names=96, .code_bytecode=192, .object_size=16, .bytes_data=32, .string_state=32,
     .ascii_data=40, .interpreter_collecting=312},
    {.minor=13, .runtime_interpreters=40, .interpreter_next=64, .interpreter_threads=72, .interpreter_modules=88,
     .thread_next=168, .thread_id=200, .thread_frame=184, .frame_back=232, .frame_code=240, .frame_position=248,
     .frame_locals=256, .frame_owner=264, .code_file=280, .code_name=288, .code_first_line=312, .code_lines=304,
     .code_local_names=328, .code_bytecode=344, .object_size=520, .bytes_data=528, .string_state=544, .ascii_data=560,
     .interpreter_collecting=576, .interpreter_collector=80},
    {.minor=14, .runtime_interpreters=40, .interpreter_next=64, .interpreter_threads=72, .interpreter_modules=96,
     .thread_next=192, .thread_id=224, .thread_frame=208, .frame_back=256, .frame_code=264, .frame_position=272,
     .frame_locals=280, .frame_owner=288, .code_file=320, .code_name=328, .code_first_line=352, .code_lines=344,
     .code_local_names=368, .code_bytecode=384, .object_size=600, .bytes_data=608, .string_state=624, .ascii_data=640,
     .frame_thread_copy=304, .code_thread_copies=392, .interpreter_collecting=656, .interpreter_collector=88},
    {.minor=15, .runtime_interpreters=40, .interpreter_next=64, .interpreter_threads=72, .interpreter_modules=96,
     .thread_next=192, .thread_id=248, .thread_frame=208, .frame_back=320, .frame_code=328, .frame_position=336,
     .frame_locals=344, .frame_owner=352, .code_file=384, .code_name=392, .code_first_line=416, .code_lines=408,
     .code_local_names=432, .code_bytecode=448, .object_size=696, .bytes_data=704, .string_state=720, .ascii_data=736,
     .frame_thread_copy=368, .code_thread_copies=456, .interpreter_collecting=760, .interpreter_collector=88},
}};
// clang-format on

constexpr Address kFreeThreadedFlag = 16;

}  // namespace

std::optional<PythonLayout> python_layout(int minor, const Memory& memory, Address runtime) {
  const auto* found =
      std::find_if(kLayouts.begin(), kLayouts.end(), [&](const auto& row) { return row.minor == minor; });
  if (found == kLayouts.end()) return std::nullopt;
  auto l = *found;
  l.frame_globals = minor <= 10 ? 48 : minor == 11 ? 8 : 24;
  l.code_global_names = minor <= 10 ? 64 : 32;
  l.code_flags = minor <= 10 ? 36 : 48;
  l.tuple_items = minor <= 13 ? 24 : 32;
  l.type_shared_keys = minor <= 11 ? 872 : minor <= 14 ? 880 : 888;
  if (minor < 13) return l;
  if (memory.bytes(runtime, 8) != "xdebugpy") return std::nullopt;
  l.free_threaded = memory.pointer(runtime + kFreeThreadedFlag) != 0;
  for (auto* offset : {&l.runtime_interpreters,
                       &l.interpreter_next,
                       &l.interpreter_threads,
                       &l.thread_next,
                       &l.thread_id,
                       &l.thread_frame,
                       &l.frame_back,
                       &l.frame_code,
                       &l.frame_position,
                       &l.frame_locals,
                       &l.frame_owner,
                       &l.code_file,
                       &l.code_name,
                       &l.code_first_line,
                       &l.code_lines,
                       &l.code_local_names,
                       &l.code_bytecode,
                       &l.object_size,
                       &l.bytes_data,
                       &l.string_state,
                       &l.ascii_data,
                       &l.frame_thread_copy,
                       &l.code_thread_copies,
                       &l.interpreter_modules,
                       &l.interpreter_collecting,
                       &l.interpreter_collector}) {
    if (*offset != 0) *offset = memory.pointer(runtime + *offset);
  }
  l.interpreter_collecting += l.interpreter_collector;
  // Every object of a free-threaded build has a longer header.
  for (auto* offset : {&l.code_global_names, &l.code_flags, &l.tuple_items, &l.type_shared_keys})
    *offset += l.free_threaded ? 2 * sizeof(Address) : 0;
  return l;
}

}  // namespace rankwatch
