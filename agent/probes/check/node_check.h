// A node's names, room, limits, software and leftovers.
#pragma once

#include "common/records/check.h"

namespace rankwatch {

// The working directory is the one in PWD.
CheckAnswer check_node(const CheckOrder& check);

}  // namespace rankwatch
