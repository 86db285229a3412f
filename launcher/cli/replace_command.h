// Executes another command line in place of this process.
#pragma once

#include "launcher/dialects/front_ends.h"

namespace rankwatch {

// Returns an exit status only after a dry run, or if the command cannot be executed. Throws Error.
// `environment` is the one that this process began with.
int replace_command(const Replacement& replacement, Environment environment);

}  // namespace rankwatch
