// Sets of global ranks, and how they are written.
#pragma once

#include <set>
#include <string>

namespace rankwatch {

using Rank = int;
using RankSet = std::set<Rank>;

// "0-2,5". Past `most_ranges` ranges the rest is counted, not listed.
std::string format_ranks(const RankSet& ranks, std::size_t most_ranges = 8);

// "rank 3", "ranks 0-2,5".
std::string name_ranks(const RankSet& ranks);

}  // namespace rankwatch
