// Ranks wait for each other in a cycle.
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

// Ranks that wait together in a collective are where they should be. The one that has strayed from them is not.
RankSet strays_in(const Situation& situation, const RankSet& cycle) {
  const auto& stall = *situation.stall;
  RankGroups calls;
  for (const auto& [rank, waiter] : situation.graph->waiters)
    calls[strf("{} {} {}", waiter.call.name, waiter.call.sequence, waiter.call.group)].insert(rank);
  auto odd_places = minority_of(by_lines(stall, stall.waiters));
  if (calls.size() == 1 && odd_places.size() == 1 && cycle.contains(*odd_places.begin())) return odd_places;
  const auto minority = minority_of(calls);
  auto strays = cycle;
  std::erase_if(strays, [&](Rank rank) { return !minority.contains(rank) && is_in_collective(situation, rank); });
  return strays.empty() ? cycle : strays;
}

}  // namespace

Findings rules::deadlock(const Situation& situation) {
  const auto cycle = all_ranks_wait(situation) ? situation.graph->cycle() : RankSet{};
  if (cycle.empty()) return {};
  const auto& stall = *situation.stall;
  const auto strays = strays_in(situation, cycle);
  // A receive too many looks the same as a send too few. If the moving job made that receive, its sender has failed it.
  RankSet culprits;
  RankSet other_ends;
  for (const Rank rank : strays) {
    const auto& state = stall.state_of(rank);
    const auto& awaited = *situation.graph->waiters.at(rank).awaited;
    const bool has_other_end =
        !is_in_collective(situation, rank) && awaited.size() == 1 && !strays.contains(*awaited.begin());
    const bool is_usual =
        has_other_end && state.wait != Wait::device && situation.model.profiles.is_usual_wait(state.own_frames);
    culprits.insert(is_usual ? *awaited.begin() : rank);
    if (has_other_end) other_ends.insert(is_usual ? rank : *awaited.begin());
  }
  const bool all_alike =
      std::ssize(strays) == situation.model.layout.world_size() && by_lines(stall, strays).size() == 1;
  const bool all_in_collectives = std::all_of(stall.waiters.begin(), stall.waiters.end(),
                                              [&](Rank rank) { return is_in_collective(situation, rank); });
  auto finding = waiting_finding(situation, all_in_collectives ? Cause::collective_mismatch : Cause::hang, culprits);
  if (all_alike) finding.witnesses = std::exchange(finding.ranks, {});
  if (!other_ends.empty()) finding.confidence = Confidence::possible;
  const Rank shown = likeliest_stray(situation, culprits);
  show_rank(situation, finding, shown);
  // On a GPU the rank waits long after the line that made the call.
  const auto* call = situation.collectives->first_unfinished(shown);
  const bool is_on_gpu = stall.state_of(shown).wait == Wait::device;
  if (is_on_gpu && call != nullptr && !own_frames(call->site).empty()) finding.stack = {call->site, shown};
  std::set<std::string> groups;
  for (const Rank rank : cycle) groups.insert(situation.graph->waiters.at(rank).call.group);
  finding.details = details::Deadlock{other_ends, all_in_collectives && groups.size() > 1};
  return {finding};
}

}  // namespace rankwatch
