// Sets of global ranks, and how they are written.
#pragma once

#include <set>
#include <string>

#include "common/base/ids.h"

namespace rankwatch {

// No job has so many. A larger number in a log or a stored run is not a rank.
constexpr int kMostRanks = 1 << 20;
using RankSet = std::set<Rank>;

// "0-2,5". Past `most_ranges` ranges the rest is counted, not listed.
std::string format_ranks(const RankSet& ranks, std::size_t most_ranges = 8);

// "rank 3", "ranks 0-2,5".
std::string name_ranks(const RankSet& ranks);

}  // namespace rankwatch
