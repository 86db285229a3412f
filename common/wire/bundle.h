// The agent's bundle: a directory with the agent and the glibc that it was built with. See cmake/agent.cmake.
#pragma once

#include "common/base/text.h"

namespace rankwatch {

constexpr auto kAgentFile = "rankwatch-agent";
constexpr auto kInrankFile = "librankwatch-inrank.so";
constexpr auto kLoaderFile = "ld-linux-x86-64.so.2";

inline Strings agent_command(const std::string& bundle, const std::string& role) {
  return {bundle + "/" + kLoaderFile, "--library-path", bundle, bundle + "/" + kAgentFile, role};
}

}  // namespace rankwatch
