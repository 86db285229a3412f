// What a server for MPI's start-up tells the agent.
#pragma once

#include <functional>

#include "common/wire/messages.h"

namespace rankwatch {

struct MpiHandlers {
  std::function<void(const Gather&)> on_gather;
  std::function<void(Rank)> on_connected;
  std::function<void(Rank, int code)> on_abort;
};

}  // namespace rankwatch
