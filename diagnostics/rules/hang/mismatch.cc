#include "diagnostics/rules/hang/mismatch.h"

#include <algorithm>

#include "diagnostics/rules/hang/waiting.h"

namespace rankwatch {
namespace {

// Frames are innermost first.
bool goes_deeper(const ShownStack& stack, const ShownStack& than) {
  const auto own = own_frames(stack.frames);
  const auto others = own_frames(than.frames);
  const auto is_same_line = [](const Frame& a, const Frame& b) { return a.file == b.file && a.line == b.line; };
  return !others.empty() && own.size() > others.size() &&
         std::equal(others.rbegin(), others.rend(), own.rbegin(), is_same_line);
}

}  // namespace

Finding mismatch_finding(const Situation& situation, details::Mismatch mismatch, Confidence confidence,
                         bool names_ties) {
  auto& sides = mismatch.sides;
  std::stable_sort(sides.begin(), sides.end(),
                   [](const auto& a, const auto& b) { return a.ranks.size() < b.ranks.size(); });
  // In a tie, a call from the user's callback is more suspect than one that the framework around it makes by itself.
  if (sides.size() > 1 && sides[0].ranks.size() == sides[1].ranks.size() && goes_deeper(sides[1].stack, sides[0].stack))
    std::swap(sides[0], sides[1]);
  // Of two sides in a tie, the one that is still at work shows the call that the other has left out.
  if (sides.size() > 1 && sides[0].ranks.size() == sides[1].ranks.size() && sides[0].call.call == "MPI_Finalize")
    std::swap(sides[0], sides[1]);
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
