// A node's names, room, limits, software and leftovers.
#pragma once

#include "common/records/check.h"

namespace rankwatch {

// The working directory is the one in PWD.
Findings examine_node(const Exam& exam);

}  // namespace rankwatch
