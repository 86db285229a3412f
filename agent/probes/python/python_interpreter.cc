#include "agent/probes/python/python_interpreter.h"

#include <algorithm>
#include <array>

namespace rankwatch {
namespace {

int minor_in_version_at(const Memory& memory, Address version) {
  return static_cast<int>((memory.pointer(version) >> 16U) & 0xFFU);
}

// `find` gives the address of a symbol.
template <typename Find>
std::optional<Interpreter> interpreter_by_symbols(const Memory& memory, Find find) {
  const auto runtime = find("_PyRuntime");
  if (!runtime) return std::nullopt;
  if (const auto version = find("Py_Version")) return Interpreter{*runtime, minor_in_version_at(memory, *version)};
  // Before 3.11, a version is told by a function that it added. The file's name may say nothing.
  constexpr std::array<std::pair<const char*, int>, 3> kAdded{
      {{"Py_NewRef", 10}, {"PyCMethod_New", 9}, {"PyConfig_Clear", 8}}};
  for (const auto& [name, minor] : kAdded) {
    if (find(name)) return Interpreter{*runtime, minor};
  }
  return Interpreter{*runtime, 7};
}

}  // namespace

std::optional<Interpreter> exported_interpreter(Pid pid, const Memory& memory) {
  const LoadedObjects objects{pid, memory};
  return interpreter_by_symbols(memory, [&](std::string_view name) { return objects.exported(name); });
}

std::optional<Interpreter> embedded_interpreter(const AddressSpace& space) {
  const auto path = read_link(proc_path(space.pid, "exe"));
  const auto mapping = std::find_if(space.mappings.begin(), space.mappings.end(),
                                    [&](const Mapping& one) { return one.offset == 0 && one.path == path; });
  if (mapping == space.mappings.end()) return std::nullopt;
  const auto& program = space.binaries.of(space.pid, *mapping, space.memory);
  const auto first = program.address_at_offset(0);
  if (!first) return std::nullopt;
  const auto relocated = [&](std::optional<Address> address) {
    return address ? std::optional{*address + mapping->start - *first} : std::nullopt;
  };
  const auto find = [&](std::string_view name) { return relocated(program.exported(name)); };
  if (const auto interpreter = interpreter_by_symbols(space.memory, find)) return interpreter;

  // From 3.10, _PyRuntime has a section of its own, which stripping leaves. From 3.13 it starts with the version.
  const auto runtime = relocated(program.section_address(".PyRuntime"));
  if (!runtime) return std::nullopt;
  const bool has_version = space.memory.bytes(*runtime, 8) == "xdebugpy";
  return Interpreter{*runtime, has_version ? minor_in_version_at(space.memory, *runtime + 8) : 0};
}

}  // namespace rankwatch
