// One ELF file, read with libelf and libdw. Addresses here are the file's own, before relocation.
#pragma once

#include <elfutils/libdw.h>

#include <map>
#include <memory>
#include <vector>

#include "agent/probes/native/memory.h"
#include "agent/probes/proc/proc.h"
#include "common/records/stacks.h"

namespace rankwatch {

class Binary {
 public:
  struct Symbol {
    Address start = 0;
    Address size = 0;
    const char* name = "";
  };

  // A file that is missing or no ELF gives a binary that knows nothing.
  explicit Binary(UniqueFd file);
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;
  ~Binary();

  [[nodiscard]] std::optional<Address> address_at_offset(std::uint64_t offset) const;
  [[nodiscard]] std::optional<Address> exported(std::string_view name) const;
  [[nodiscard]] std::optional<Address> section_address(std::string_view name) const;
  const Symbol* function_at(Address address);
  // The rules for unwinding from an address; null if there are none.
  Dwarf_Frame* unwind_rules(Address address);
  // The functions at an address, inlined ones first, with files and lines if `with_lines` and the binary has them.
  const Frames& frames_at(Address address, bool with_lines);

 private:
  template <typename Take>
  void each_symbol(unsigned table_type, Take take) const;
  void add_lines(Address address, Frames& frames);

  UniqueFd file_;
  Elf* elf_ = nullptr;
  Dwarf_CFI* unwind_tables_ = nullptr;
  std::optional<Dwarf*> debug_info_;
  std::optional<std::vector<Symbol>> functions_;
  std::map<Address, Dwarf_Frame*> rules_;
  std::map<Address, Frames> frames_;
};

// Opens each file once, however many processes have it mapped.
class Binaries {
 public:
  struct Place {
    Binary* binary = nullptr;
    Address address = 0;
  };

  Binary& of(Pid pid, const Mapping& mapping, const Memory& memory);
  // Where an address of the process lies in its binary.
  std::optional<Place> locate(Pid pid, const Mapping& mapping, const Memory& memory, Address address);

 private:
  std::map<std::string, std::unique_ptr<Binary>> open_;
};

}  // namespace rankwatch
