// The agent carries out the coordinator's orders on one node, and ends the node's ranks if the coordinator is gone.
#pragma once

#include "common/wire/messages.h"

namespace rankwatch {

// The agent has ended as it should, but could not remove its limits on bandwidth. Its keeper tries again.
constexpr int kExitWithLimitsInForce = 3;

// `lifeline` reaches its end when the keeper dies.
[[noreturn]] void run_agent(const Bootstrap& bootstrap, const std::string& bundle, int lifeline);

}  // namespace rankwatch
