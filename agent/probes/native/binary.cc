#include "agent/probes/native/binary.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <span>

namespace rankwatch {
namespace {

// Drops a name's parameters, template arguments, return type and the compiler's suffixes: they fill screens and tell
// little.
std::string readable_name(const char* symbol) {
  std::string name{symbol};
  name.resize(std::min(name.size(), name.find_first_of(".@", 1)));
  const std::unique_ptr<char, decltype(&std::free)> demangled{
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr) : nullptr, std::free};
  if (!demangled) return name;

  name.clear();
  int depth = 0;
  for (std::string_view rest = demangled.get(); !rest.empty(); rest.remove_prefix(1)) {
    if (depth == 0 && rest.starts_with("(anonymous namespace)::")) {
      rest.remove_prefix(22);
    } else if (depth == 0 && name.ends_with("operator")) {
      const auto length = std::min(rest.size(), rest.find('(', 1));
      name += rest.substr(0, length);
      rest.remove_prefix(length - 1);
    } else if (contains("<([", rest.substr(0, 1))) {
      ++depth;
    } else if (contains(">)]", rest.substr(0, 1))) {
      depth = std::max(0, depth - 1);
    } else if (depth == 0 && rest.starts_with(" const")) {
      rest.remove_prefix(5);
    } else if (depth == 0 && rest.front() == ' ' && rest.size() > 3) {
      name.clear();
    } else if (depth == 0) {
      name += rest.front();
    }
  }
  return name;
}

std::optional<Dwarf_Die> unit_at(Dwarf* dwarf, Address address) {
  Dwarf_Die unit{};
  if (dwarf_addrdie(dwarf, address, &unit) != nullptr) return unit;
  // clang writes no .debug_aranges.
  for (Dwarf_CU* next = nullptr; dwarf_get_units(dwarf, next, &next, nullptr, nullptr, &unit, nullptr) == 0;) {
    if (dwarf_haspc(&unit, address) > 0) return unit;
  }
  return std::nullopt;
}

Dwarf_Word number_of(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute{};
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(&entry, name, &attribute), &value);
  return value;
}

std::string or_empty(const char* text) { return text != nullptr ? text : ""; }

// The rank may be in a container. A file that it got from outside, as a descriptor, keeps its path of there.
UniqueFd open_mapped_file(Pid pid, const Mapping& mapping) {
  if (auto file = open_file(proc_path(pid, "root" + mapping.path), O_RDONLY)) return file;
  struct stat status {};
  const bool is_same =
      ::stat(mapping.path.c_str(), &status) == 0 && mapping.file.ends_with(":" + std::to_string(status.st_ino));
  return is_same ? open_file(mapping.path, O_RDONLY) : UniqueFd{};
}

}  // namespace

Binary::Binary(UniqueFd file) : file_{std::move(file)} {
  elf_version(EV_CURRENT);
  elf_ = elf_begin(file_.get(), ELF_C_READ_MMAP, nullptr);
  if (elf_ != nullptr) unwind_tables_ = dwarf_getcfi_elf(elf_);
}

Binary::~Binary() {
  for (const auto& [address, rules] : rules_) std::free(rules);
  dwarf_end(debug_info_.value_or(nullptr));
  dwarf_cfi_end(unwind_tables_);
  elf_end(elf_);
}

std::optional<Address> Binary::address_at_offset(std::uint64_t offset) const {
  std::size_t count = 0;
  const auto* headers = elf64_getphdr(elf_);
  if (headers == nullptr || elf_getphdrnum(elf_, &count) != 0) return std::nullopt;
  for (const auto& segment : std::span{headers, count}) {
    if (segment.p_type == PT_LOAD && offset >= segment.p_offset && offset < segment.p_offset + segment.p_filesz) {
      return offset - segment.p_offset + segment.p_vaddr;
    }
  }
  return std::nullopt;
}

template <typename Take>
void Binary::each_symbol(unsigned table_type, Take take) const {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_, section)) != nullptr;) {
    const auto* header = elf64_getshdr(section);
    if (header == nullptr || header->sh_type != table_type) continue;
    const auto* table = elf_getdata(section, nullptr);
    const auto* names = elf_getdata(elf_getscn(elf_, header->sh_link), nullptr);
    if (table == nullptr || names == nullptr) continue;
    for (const auto& symbol :
         std::span{static_cast<const Elf64_Sym*>(table->d_buf), table->d_size / sizeof(Elf64_Sym)}) {
      if (symbol.st_shndx != SHN_UNDEF && symbol.st_name < names->d_size) {
        take(symbol, static_cast<const char*>(names->d_buf) + symbol.st_name);
      }
    }
  }
}

std::optional<Address> Binary::exported(std::string_view name) const {
  std::optional<Address> found;
  for (const unsigned table : {SHT_DYNSYM, SHT_SYMTAB}) {
    if (found) break;
    each_symbol(table, [&](const Elf64_Sym& symbol, const char* candidate) {
      if (name == candidate) found = symbol.st_value;
    });
  }
  return found;
}

std::optional<Address> Binary::section_address(std::string_view name) const {
  std::size_t names = 0;
  if (elf_getshdrstrndx(elf_, &names) != 0) return std::nullopt;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_, section)) != nullptr;) {
    const auto* header = elf64_getshdr(section);
    if (header != nullptr && or_empty(elf_strptr(elf_, names, header->sh_name)) == name) return header->sh_addr;
  }
  return std::nullopt;
}

const Binary::Symbol* Binary::function_at(Address address) {
  // libdwfl's own search is linear, which is slow among libtorch's half a million symbols.
  if (!functions_) {
    auto& functions = functions_.emplace();
    for (const unsigned table : {SHT_SYMTAB, SHT_DYNSYM}) {
      if (!functions.empty()) break;
      each_symbol(table, [&](const Elf64_Sym& symbol, const char* name) {
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) functions.push_back({symbol.st_value, symbol.st_size, name});
      });
    }
    std::sort(functions.begin(), functions.end(), [](const Symbol& a, const Symbol& b) { return a.start < b.start; });
  }
  auto next =
      std::partition_point(functions_->begin(), functions_->end(), [&](const Symbol& s) { return s.start <= address; });
  // Of several names for one function, the shortest is the public one: `read`, not `__libc_read`.
  const Symbol* best = nullptr;
  while (next != functions_->begin() && address < std::prev(next)->start + std::prev(next)->size) {
    --next;
    if (best == nullptr || std::strlen(next->name) < std::strlen(best->name)) best = &*next;
  }
  return best;
}

Dwarf_Frame* Binary::unwind_rules(Address address) {
  const auto [entry, is_new] = rules_.try_emplace(address, nullptr);
  if (is_new && dwarf_cfi_addrframe(unwind_tables_, address, &entry->second) != 0) entry->second = nullptr;
  return entry->second;
}

const Frames& Binary::frames_at(Address address, bool with_lines) {
  auto& frames = frames_[address];
  if (!frames.empty()) return frames;
  const auto* symbol = function_at(address);
  frames.push_back({.function = symbol != nullptr ? readable_name(symbol->name) : ""});
  if (with_lines) add_lines(address, frames);
  return frames;
}

void Binary::add_lines(Address address, Frames& frames) {
  if (!debug_info_) debug_info_ = dwarf_begin_elf(elf_, DWARF_C_READ, nullptr);
  auto unit = *debug_info_ != nullptr ? unit_at(*debug_info_, address) : std::nullopt;
  auto* line = unit ? dwarf_getsrc_die(&*unit, address) : nullptr;
  if (line == nullptr) return;
  frames.back().file = or_empty(dwarf_linesrc(line, nullptr, nullptr));
  dwarf_lineno(line, &frames.back().line);

  Dwarf_Die* scopes = nullptr;
  if (dwarf_getscopes(&*unit, address, &scopes) <= 0) return;
  auto innermost = scopes[0];
  std::free(scopes);
  scopes = nullptr;
  const int count = dwarf_getscopes_die(&innermost, &scopes);
  Dwarf_Files* files = nullptr;
  dwarf_getsrcfiles(&*unit, &files, nullptr);
  for (auto& scope : std::span{scopes, static_cast<std::size_t>(std::max(count, 0))}) {
    if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
    const auto caller = std::exchange(frames.back().function, or_empty(dwarf_diename(&scope)));
    frames.push_back({.function = caller,
                      .file = or_empty(dwarf_filesrc(files, number_of(scope, DW_AT_call_file), nullptr, nullptr)),
                      .line = static_cast<int>(number_of(scope, DW_AT_call_line))});
  }
  std::free(scopes);
}

Binary& Binaries::of(Pid pid, const Mapping& mapping, const Memory& memory) {
  auto& binary = open_[mapping.file + mapping.path];
  if (binary) return *binary;
  UniqueFd file;
  if (mapping.path == "[vdso]") {
    file = memory_file(memory.bytes(mapping.start, mapping.end - mapping.start));
  } else if (mapping.path == read_link(proc_path(pid, "exe"))) {
    file = open_file(proc_path(pid, "exe"), O_RDONLY);  // even if it has been rebuilt since
  } else if (mapping.path.starts_with('/') && !mapping.path.starts_with("/dev/")) {
    file = open_mapped_file(pid, mapping);
  }
  binary = std::make_unique<Binary>(std::move(file));
  return *binary;
}

std::optional<Binaries::Place> Binaries::locate(Pid pid, const Mapping& mapping, const Memory& memory,
                                                Address address) {
  auto& binary = of(pid, mapping, memory);
  const auto own = binary.address_at_offset(address - mapping.start + mapping.offset);
  if (!own) return std::nullopt;
  return Place{.binary = &binary, .address = *own};
}

}  // namespace rankwatch
