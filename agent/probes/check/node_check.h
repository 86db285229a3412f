// Checks a node's host names, free space, limits and software, and finds processes that earlier runs have left.
#pragma once

#include "common/records/check.h"

namespace rankwatch {

// The working directory is the one in PWD.
CheckAnswer check_node(const CheckOrder& check);

}  // namespace rankwatch
