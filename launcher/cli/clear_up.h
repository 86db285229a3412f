// Ends what is left of a job whose coordinator has died, on all of its nodes.
#pragma once

#include "launcher/launch/job.h"

namespace rankwatch {

// Stores in the run directory how its nodes are reached. Bundles leave that file out.
void note_access_to_nodes(const Job& job);

// False if the run was started on another machine, by another user or in another directory: a copy of a run says
// nothing about whether its coordinator lives. Throws Error if a node cannot be cleared up.
[[nodiscard]] bool clear_up_after(const std::string& directory, Millis grace);

}  // namespace rankwatch
