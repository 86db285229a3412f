#include "agent/mpi/linked_libraries.h"

#include <fcntl.h>
#include <gelf.h>

#include <memory>

#include "common/arch.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/spawn.h"

namespace rankwatch {
namespace {

// Wrappers such as sh and env do. Reading that costs far less than starting the loader.
bool needs_only_libc(const std::string& path) {
  const auto file = open_file(path, O_RDONLY);
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, decltype(&elf_end)> elf{elf_begin(file.get(), ELF_C_READ, nullptr), elf_end};
  for (auto* section = elf_nextscn(elf.get(), nullptr); section != nullptr; section = elf_nextscn(elf.get(), section)) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNAMIC) continue;
    auto* entries = elf_getdata(section, nullptr);
    GElf_Dyn entry{};
    for (int index = 0; gelf_getdyn(entries, index, &entry) != nullptr; ++index) {
      if (entry.d_tag != DT_NEEDED) continue;
      const char* name = elf_strptr(elf.get(), header.sh_link, entry.d_un.d_val);
      if (name == nullptr || std::string_view{name} != "libc.so.6") return false;
    }
    return entries != nullptr;
  }
  return false;
}

}  // namespace

Strings linked_libraries(const std::string& path, Environment environment) {
  if (needs_only_libc(path)) return {};
  auto output = make_pipe();
  environment.erase("LD_PRELOAD");
  try {
    spawn({.command = {RANKWATCH_SYSTEM_LOADER, "--list", path},
           .environment = environment,
           .output = output.write_end.get(),
           .dies_with_us = false});
  } catch (const Error&) {
    return {};
  }
  output.write_end.reset();
  auto words = split(read_to_end(output.read_end.get()).value_or(""), " \t\n");
  std::erase_if(words, [](const std::string& word) { return !word.starts_with('/'); });
  return words;
}

}  // namespace rankwatch
