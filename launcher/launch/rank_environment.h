// The variables that ranks get: the user's, forwarded from here, and those of the launcher that we stand in for.
#pragma once

#include "common/wire/messages.h"
#include "launcher/launch/job.h"
#include "launcher/launch/placement.h"

namespace rankwatch {

// Fills the job's variables and defaults from ours and from the -x options. Throws Error for a bad option.
void forward_variables(Job& job, const Environment& own, const Strings& options);

// `interface` is that of the node's route to rank 0, or empty.
Start start_order(const Job& job, const Placement& placement, const Launched& launch, Node node, const Ready& ready,
                  const std::string& interface);

}  // namespace rankwatch
