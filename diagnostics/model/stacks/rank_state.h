// Classifies a rank's stacks: whether it waits for other ranks, and where.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

RankState state_of_rank(const RankStacks& rank);

}  // namespace rankwatch
