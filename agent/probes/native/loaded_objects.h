// Finds a process's exported symbols as its loader does, from the loader's own lists in the process's memory.
//
// It opens none of the process's files, so it works across mount namespaces, and a sick file system cannot crash it.
#pragma once

#include <vector>

#include "agent/probes/native/memory.h"
#include "common/base/ids.h"

namespace rankwatch {

// The program and its shared libraries, in the order in which the loader searches them. A static program has none.
class LoadedObjects {
 public:
  LoadedObjects(Pid pid, Memory memory);

  // The address of the first definition. A program that uses a library's variable has the copy that counts.
  [[nodiscard]] std::optional<Address> exported(std::string_view name) const;

 private:
  struct Object {
    Address bias = 0;  // is added to the file's own addresses
    Address dynamic_section = 0;
  };

  [[nodiscard]] std::optional<Object> program_of(Pid pid) const;
  [[nodiscard]] std::optional<Address> exported_by(const Object& object, std::string_view name) const;

  Memory memory_;
  std::vector<Object> objects_;
};

}  // namespace rankwatch
