// Finds the processes that another launcher has started as ranks, by their variables or PyTorch's default group.
#pragma once

#include <vector>

#include "common/records/foreign_process.h"

namespace rankwatch {

// Also lists processes whose variables we may not read. May wait forever on a stuck process.
std::vector<ForeignProcess> foreign_processes();

}  // namespace rankwatch
