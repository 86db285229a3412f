// The stacks show all ranks in collectives, and not all in the same one.
#include "diagnostics/rules/hang/mismatch.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::different_collectives(const Situation& situation) {
  if (!all_ranks_wait(situation)) return {};
  const auto& stall = *situation.stall;
  RankGroups calls;
  for (const Rank rank : stall.waiters) {
    const auto& state = stall.state_of(rank);
    if (state.wait != Wait::collective && state.wait != Wait::rendezvous) return {};
    if (!state.call.empty()) calls[state.call].insert(rank);
  }
  if (calls.size() < 2) return {};
  details::Mismatch mismatch{.source = details::Mismatch::Source::stacks};
  for (const auto& [call, ranks] : calls)
    mismatch.sides.push_back({ranks, {.call = call}, present_stack(situation, *ranks.begin()), true});
  return {mismatch_finding(situation, std::move(mismatch), Confidence::likely, true)};
}

}  // namespace rankwatch
