// Ends what is left of a job whose coordinator has died, on all of its nodes.
#pragma once

#include <string>

#include "common/base/duration.h"

namespace rankwatch {

// False if it is not known that the coordinator has died: for a copy of a run, or one that ends with a command on
// another machine. Throws Error if a node cannot be cleared up.
[[nodiscard]] bool clear_up_after(const std::string& directory, Millis grace);

}  // namespace rankwatch
