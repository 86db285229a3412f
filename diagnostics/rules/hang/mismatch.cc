#include "diagnostics/rules/hang/mismatch.h"

#include <algorithm>

#include "diagnostics/rules/hang/waiting.h"

namespace rankwatch {

Finding mismatch_finding(const Situation& situation, details::Mismatch mismatch, Confidence confidence,
                         bool names_ties) {
  auto& sides = mismatch.sides;
  std::stable_sort(sides.begin(), sides.end(),
                   [](const auto& a, const auto& b) { return a.ranks.size() < b.ranks.size(); });
  RankGroups groups;
  for (const auto& side : sides) groups[std::to_string(groups.size())] = side.ranks;
  auto finding =
      waiting_finding(situation, Cause::collective_mismatch, names_ties ? minority_of(groups) : odd_ones_of(groups));
  finding.weight = kWeightOfWait;
  if (finding.confidence != Confidence::possible)
    finding.confidence = odd_ones_of(groups).empty() ? Confidence::possible : confidence;
  finding.stack = sides.front().stack;
  finding.details = std::move(mismatch);
  return finding;
}

ShownStack present_stack(const Situation& situation, Rank rank) {
  for (const auto& error : situation.errors) {
    if (error.rank() == rank && error.traceback != nullptr && !own_frames(error.traceback->frames).empty() &&
        !situation.is_hung())
      return {error.traceback->frames, rank};
  }
  for (const auto& exit : situation.exits) {
    if (exit.rank == rank && !own_frames(exit.stack.frames).empty()) return exit.stack;
  }
  return stack_of(situation.snapshot, rank, situation.stall ? situation.stall->state_of(rank) : RankState{});
}

}  // namespace rankwatch
