#include "common/base/rank_set.h"

#include "common/base/strf.h"
#include "common/base/text.h"

namespace rankwatch {

std::string format_ranks(const RankSet& ranks, std::size_t most_ranges) {
  Strings ranges;
  auto next = ranks.begin();
  while (next != ranks.end() && ranges.size() < most_ranges) {
    const Rank first = *next;
    Rank last = first;
    while (++next != ranks.end() && *next == last + 1) ++last;
    ranges.push_back(first == last ? std::to_string(first) : strf("{}-{}", first, last));
  }
  return join(ranges, ",") + (next == ranks.end() ? "" : strf(" and {} more", std::distance(next, ranks.end())));
}

std::string name_ranks(const RankSet& ranks) { return (ranks.size() == 1 ? "rank " : "ranks ") + format_ranks(ranks); }

}  // namespace rankwatch
