#include "agent/observe/library_probe.h"

#include <gnu/libc-version.h>

#include <cstdlib>

#include "common/arch.h"
#include "common/base/files.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

// If the node's glibc is newer than the bundle's, its libraries may need symbols that ours lacks. A newer glibc can run
// the agent too, so the probe then uses the node's.
bool has_newer_glibc() {
  constexpr std::string_view kBanner = "release version 2.";
  const auto ours = std::atoi(::gnu_get_libc_version() + 2);
  const auto loader = read_file(RANKWATCH_SYSTEM_LOADER).value_or("");
  const auto at = loader.find(kBanner);
  return at != std::string::npos && std::atoi(loader.c_str() + at + kBanner.size()) > ours;
}

}  // namespace

Program library_probe(const std::string& bundle, const std::string& role, const Program& rank) {
  static const bool kUsesOwnGlibc = has_newer_glibc();
  auto folders = split(variable_of(rank.environment, "LD_LIBRARY_PATH"), ":");
  folders.insert(folders.end(), {"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"});
  Program probe{.command = agent_command(bundle, role, join(folders, ":")), .environment = rank.environment};
  probe.environment.erase("LD_PRELOAD");
  if (kUsesOwnGlibc)
    probe.command = {(RANKWATCH_SYSTEM_LOADER), "--library-path", join(folders, ":"), bundle + "/" + kAgentFile, role};
  return probe;
}

}  // namespace rankwatch
