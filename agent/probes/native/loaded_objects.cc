#include "agent/probes/native/loaded_objects.h"

#include <elf.h>
#include <link.h>

#include <array>
#include <map>

#include "agent/probes/proc/proc.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostObjects = 2048;
constexpr Address kMostProgramHeaders = 64;
constexpr std::size_t kLongestDynamicSection = 256 * sizeof(Elf64_Dyn);
constexpr int kLongestHashChain = 256;

// Both the auxiliary vector and a dynamic section are pairs of a tag and a value, up to the tag 0.
std::map<Address, Address> tagged_values(std::string_view bytes) {
  std::map<Address, Address> values;
  for (Address at = 0;; at += 2 * sizeof(Address)) {
    const auto pair = plain_at<std::array<Address, 2>>(bytes, at);
    if (!pair || pair->front() == 0) return values;
    values.emplace(pair->front(), pair->back());
  }
}

std::uint32_t word_at(const Memory& memory, Address table, Address index) {
  return memory.read<std::uint32_t>(table + index * sizeof(std::uint32_t)).value_or(0);
}

// The numbers of the symbols that may have this name, by a DT_GNU_HASH table.
std::vector<Address> candidates_by_gnu_hash(const Memory& memory, Address table, std::string_view name) {
  struct Head {
    std::uint32_t buckets, first_symbol, filter_words, filter_shift;
  };
  const auto head = memory.read<Head>(table);
  if (!head || head->buckets == 0) return {};
  std::uint32_t hash = 5381;
  for (const unsigned char letter : name) hash = hash * 33 + letter;
  const Address buckets = table + sizeof(Head) + head->filter_words * sizeof(Address);
  std::vector<Address> candidates;
  Address symbol = word_at(memory, buckets, hash % head->buckets);
  for (int step = 0; symbol != 0 && step < kLongestHashChain; ++step, ++symbol) {
    const auto entry = word_at(memory, buckets, head->buckets + symbol - head->first_symbol);
    if ((entry | 1U) == (hash | 1U)) candidates.push_back(symbol);
    if ((entry & 1U) != 0) break;
  }
  return candidates;
}

// The same by the older DT_HASH table of the System V ABI.
std::vector<Address> candidates_by_hash(const Memory& memory, Address table, std::string_view name) {
  const Address buckets = word_at(memory, table, 0);
  if (buckets == 0) return {};
  std::uint32_t hash = 0;
  for (const unsigned char letter : name) {
    hash = (hash << 4U) + letter;
    hash = (hash ^ ((hash >> 24U) & 0xF0U)) & 0x0FFFFFFFU;
  }
  std::vector<Address> candidates;
  Address symbol = word_at(memory, table, 2 + hash % buckets);
  for (int step = 0; symbol != 0 && step < kLongestHashChain; ++step) {
    candidates.push_back(symbol);
    symbol = word_at(memory, table, 2 + buckets + symbol);
  }
  return candidates;
}

}  // namespace

LoadedObjects::LoadedObjects(Pid pid, Memory memory) : memory_{memory} {
  const auto program = program_of(pid);
  if (!program) return;
  auto lists = tagged_values(memory_.bytes(program->dynamic_section, kLongestDynamicSection))[DT_DEBUG];
  // After `ld.so PROGRAM`, the kernel takes the loader for the program.
  if (lists == 0) lists = exported_by(*program, "_r_debug").value_or(0);
  auto entry = memory_.read<link_map>(memory_.pointer(lists + offsetof(r_debug, r_map)));
  while (entry && objects_.size() < kMostObjects) {
    objects_.push_back({.bias = entry->l_addr, .dynamic_section = reinterpret_cast<Address>(entry->l_ld)});
    entry = memory_.read<link_map>(reinterpret_cast<Address>(entry->l_next));
  }
}

std::optional<LoadedObjects::Object> LoadedObjects::program_of(Pid pid) const {
  auto given = tagged_values(read_file(proc_path(pid, "auxv")).value_or(""));
  // The loader has no PT_PHDR. Its headers follow its ELF header, at its address 0.
  Object program{.bias = given[AT_PHDR] - sizeof(Elf64_Ehdr)};
  for (Address index = 0; index < std::min(given[AT_PHNUM], kMostProgramHeaders); ++index) {
    const auto header = memory_.read<Elf64_Phdr>(given[AT_PHDR] + index * sizeof(Elf64_Phdr));
    if (header && header->p_type == PT_PHDR) program.bias = given[AT_PHDR] - header->p_vaddr;
    if (header && header->p_type == PT_DYNAMIC) program.dynamic_section = header->p_vaddr;
  }
  if (program.dynamic_section == 0) return std::nullopt;
  program.dynamic_section += program.bias;
  return program;
}

std::optional<Address> LoadedObjects::exported_by(const Object& object, std::string_view name) const {
  auto section = tagged_values(memory_.bytes(object.dynamic_section, kLongestDynamicSection));
  // glibc adds the bias to these entries in place, and musl does not.
  const auto table = [&](Address tag) { return section[tag] + (section[tag] < object.bias ? object.bias : 0); };
  const auto candidates = section.contains(DT_GNU_HASH) ? candidates_by_gnu_hash(memory_, table(DT_GNU_HASH), name)
                                                        : candidates_by_hash(memory_, table(DT_HASH), name);
  for (const Address number : candidates) {
    const auto symbol = memory_.read<Elf64_Sym>(table(DT_SYMTAB) + number * sizeof(Elf64_Sym));
    if (symbol && symbol->st_shndx != SHN_UNDEF &&
        memory_.bytes(table(DT_STRTAB) + symbol->st_name, name.size() + 1) == std::string{name} + '\0')
      return object.bias + symbol->st_value;
  }
  return std::nullopt;
}

std::optional<Address> LoadedObjects::exported(std::string_view name) const {
  for (const auto& object : objects_) {
    if (const auto address = exported_by(object, name)) return address;
  }
  return std::nullopt;
}

}  // namespace rankwatch
