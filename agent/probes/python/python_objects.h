// Reads CPython's objects. The process runs on meanwhile, so any pointer or length may be nonsense.
#pragma once

#include <vector>

#include "agent/probes/python/python_layout.h"

namespace rankwatch {

// Bits of a type's flags.
constexpr std::uint64_t kHeapType = 1U << 9U;
constexpr std::uint64_t kIntType = 1U << 24U;
constexpr std::uint64_t kListType = 1U << 25U;
constexpr std::uint64_t kTupleType = 1U << 26U;
constexpr std::uint64_t kBytesType = 1U << 27U;
constexpr std::uint64_t kStringType = 1U << 28U;
constexpr std::uint64_t kDictType = 1U << 29U;
constexpr std::uint64_t kErrorType = 1U << 30U;
constexpr std::uint64_t kTypeType = 1U << 31U;

class PythonObjects {
 public:
  struct Item {
    Address key = 0;
    Address value = 0;
  };

  PythonObjects(const Memory& memory, const PythonLayout& layout) : memory_{memory}, l_{layout} {}

  // `name` is that of the type in C, such as "int". An instance of a subclass is not of the type.
  [[nodiscard]] bool has_type(Address object, std::string_view name) const;
  [[nodiscard]] Address type_of(Address object) const { return word(object, -1); }
  // As in C, such as "numpy.ndarray"; a class of Python's has only its own name. Empty for what is no object.
  [[nodiscard]] std::string name_of_type(Address type) const;
  [[nodiscard]] std::uint64_t flags_of_type(Address type) const;
  [[nodiscard]] Address base_of_type(Address type) const;
  // The word at that index behind the object's header.
  [[nodiscard]] Address word(Address object, int index) const {
    return memory_.pointer(object + l_.object_size + index * sizeof(Address));
  }
  // A str as UTF-8; empty if it cannot be read.
  [[nodiscard]] std::string text(Address object) const;
  // An int from 0 to 2^30.
  [[nodiscard]] std::optional<int> small_integer(Address object) const;
  // An int of up to 60 bits, or a bool. The caller has checked the type.
  [[nodiscard]] std::optional<std::int64_t> integer(Address object) const;
  // The first elements of a tuple, and of a list.
  [[nodiscard]] std::vector<Address> tuple_elements(Address tuple, Address most) const;
  [[nodiscard]] std::vector<Address> list_elements(Address list, Address most) const;
  // Of a str, bytes, tuple, list or dict.
  [[nodiscard]] Address length(Address object) const { return memory_.pointer(object + l_.object_size); }

  // The bytes of a dict's first keys and values.
  [[nodiscard]] std::string entry_bytes(Address dict, Address most) const {
    return entries_of(word(dict, 2), most).bytes;
  }
  // The first items of a dict or its subclass, in the order of their adding. Deleted ones count towards `most`.
  [[nodiscard]] std::vector<Item> items(Address dict, Address most) const;
  // The value of a dict for a key in ASCII; 0 if there is none.
  [[nodiscard]] Address value_of(Address dict, std::string_view key) const;
  // The dict of a module; 0 for anything else.
  [[nodiscard]] Address globals_of(Address module) const;

  // An instance's first attributes, wherever this version keeps them: in a dict, in the object, or in slots.
  [[nodiscard]] std::vector<std::pair<std::string, Address>> attributes(Address object, Address most) const;

  [[nodiscard]] const Memory& memory() const { return memory_; }
  [[nodiscard]] const PythonLayout& layout() const { return l_; }

 private:
  struct Entries {
    std::string bytes;
    Address width = 0;  // each entry ends with its key and its value
  };

  [[nodiscard]] Entries entries_of(Address keys, Address most) const;
  // `values` is 0 if the entries hold them.
  [[nodiscard]] std::vector<Item> items_of(Address keys, Address values, Address most) const;
  [[nodiscard]] std::vector<Item> items_of_instance(Address object, Address most) const;
  [[nodiscard]] std::vector<Address> pointers_at(Address address, Address count) const;

  Memory memory_;
  PythonLayout l_;
};

}  // namespace rankwatch
