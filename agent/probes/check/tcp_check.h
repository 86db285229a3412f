// The bandwidth of TCP between two nodes: first towards the leader, then from it.
#pragma once

#include "common/records/check.h"

namespace rankwatch {

// Finds the rate at which this node receives. Throws Error.
CheckAnswer check_tcp(const CheckOrder& check);

}  // namespace rankwatch
