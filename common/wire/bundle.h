// The agent's bundle: a directory with the agent and the glibc that it was built with. See cmake/agent.cmake.
#pragma once

#include "common/arch.h"
#include "common/base/text.h"

namespace rankwatch {

constexpr auto kAgentFile = "rankwatch-agent";
constexpr auto kInrankFile = "librankwatch-inrank.so";
constexpr auto kLoaderFile = RANKWATCH_LOADER_NAME;

// `folders` are where libraries that are not in the bundle are looked for, as in LD_LIBRARY_PATH.
inline Strings agent_command(const std::string& bundle, const std::string& role, const std::string& folders = {}) {
  return {bundle + "/" + kLoaderFile, "--library-path", folders.empty() ? bundle : bundle + ":" + folders,
          bundle + "/" + kAgentFile, role};
}

}  // namespace rankwatch
