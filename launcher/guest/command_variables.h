// The variables that `watch` adds to its command's, so that the command can be observed.
#pragma once

#include <sys/types.h>

#include "common/base/environment.h"
#include "common/base/text.h"

namespace rankwatch {

// Only those that differ from this process's own. `socket` names the agent's, and `reader` may read the command's
// memory. A file system that does not answer delays this by two seconds at most, and causes a warning.
Environment command_variables(const Strings& command, const std::string& bundle, const std::string& socket,
                              pid_t reader);

}  // namespace rankwatch
