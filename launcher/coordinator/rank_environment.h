// The variables that ranks get: the user's, forwarded from here, and torchrun's.
#pragma once

#include "common/wire/messages.h"
#include "launcher/coordinator/job.h"

namespace rankwatch {

// Fills the job's variables and defaults from ours and from the -x options. Throws Error for a bad option.
void forward_variables(Job& job, const Environment& own, const Strings& options);

// `interface` is that of the node's route to rank 0, or empty.
Start start_order(const Job& job, const Launched& launch, Node node, const std::string& interface);

}  // namespace rankwatch
