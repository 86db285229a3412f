// Reads CPython's strings, integers and dicts. The process runs on meanwhile, so any pointer or length may be nonsense.
#pragma once

#include <vector>

#include "agent/probes/python/python_layout.h"

namespace rankwatch {

class PythonObjects {
 public:
  struct Item {
    Address key = 0;
    Address value = 0;
  };

  PythonObjects(const Memory& memory, const PythonLayout& layout) : memory_{memory}, l_{layout} {}

  // `name` is that of the type in C, such as "int". An instance of a subclass is not of the type.
  [[nodiscard]] bool has_type(Address object, std::string_view name) const;
  // A str as UTF-8; empty if it cannot be read.
  [[nodiscard]] std::string text(Address object) const;
  // An int from 0 to 2^30.
  [[nodiscard]] std::optional<int> small_integer(Address object) const;
  // Of a str, bytes, tuple, list or dict.
  [[nodiscard]] Address length(Address object) const { return memory_.pointer(object + l_.object_size); }

  // The bytes of a dict's first keys and values.
  [[nodiscard]] std::string entry_bytes(Address dict, Address most) const { return entries_of(dict, most).bytes; }
  // A dict's first items, in the order in which they were added. Deleted ones count towards `most`.
  [[nodiscard]] std::vector<Item> items(Address dict, Address most) const;
  // The value of a dict for a key in ASCII; 0 if there is none.
  [[nodiscard]] Address value_of(Address dict, std::string_view key) const;
  // The dict of a module; 0 for anything else.
  [[nodiscard]] Address globals_of(Address module) const;

 private:
  struct Entries {
    std::string bytes;
    Address width = 0;  // each entry ends with its key and its value
  };

  [[nodiscard]] Entries entries_of(Address dict, Address most) const;

  Memory memory_;
  PythonLayout l_;
};

}  // namespace rankwatch
