// Telling the ranks that stand out from the rest.
#pragma once

#include <map>

#include "common/base/rank_set.h"

namespace rankwatch {

using RankGroups = std::map<std::string, RankSet>;

// The ranks outside the largest group; all of them if the largest groups tie.
RankSet minority_of(const RankGroups& groups);
// The same, but none if the largest groups tie.
RankSet odd_ones_of(const RankGroups& groups);

}  // namespace rankwatch
