// No rank waits for another, and none has done anything for too long.
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::all_stuck(const Situation& situation) {
  if (!situation.is_hung() || !situation.stall->waiters.empty()) return {};
  const auto& stuck = situation.stall->suspects;
  const auto places = by_function(*situation.stall, stuck);
  // Where other ranks have finished, those that are left stand out. Otherwise a few in another function do.
  const int world_size = situation.model.layout.world_size();
  const auto culprits = std::ssize(stuck) < world_size || world_size == 1 ? stuck : odd_ones_of(places);
  auto finding = waiting_finding(situation, Cause::hang, culprits);
  if (places.size() > 1) finding.confidence = Confidence::possible;
  const auto& shown = culprits.empty() ? stuck : culprits;
  show_rank(situation, finding, *shown.begin());
  finding.details = details::AllStuck{shown};
  return {finding};
}

}  // namespace rankwatch
