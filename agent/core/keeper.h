// The first process on a node. It starts the agent and outlives it.
//
// Keeper and agent both adopt orphans, so whichever of them survives can find and end every process of the job.
#pragma once

#include <string>

namespace rankwatch {

// Reads the Bootstrap line from standard input. `program` is the agent's file, within its bundle.
int keep(const std::string& program);

}  // namespace rankwatch
