#include "diagnostics/model/groups.h"

#include <algorithm>

namespace rankwatch {

RankSet odd_ones_of(const RankGroups& groups) {
  std::size_t largest = 0;
  for (const auto& [name, ranks] : groups) largest = std::max(largest, ranks.size());
  RankSet odd;
  int largest_groups = 0;
  for (const auto& [name, ranks] : groups) {
    if (ranks.size() == largest) ++largest_groups;
    if (ranks.size() < largest) odd.insert(ranks.begin(), ranks.end());
  }
  return largest_groups > 1 ? RankSet{} : odd;
}

RankSet minority_of(const RankGroups& groups) {
  auto minority = odd_ones_of(groups);
  if (!minority.empty() || groups.size() < 2) return minority;
  for (const auto& [name, ranks] : groups) minority.insert(ranks.begin(), ranks.end());
  return minority;
}

}  // namespace rankwatch
