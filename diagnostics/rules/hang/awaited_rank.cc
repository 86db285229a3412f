// Ranks wait for others that do not wait themselves, and have done so for too long.
#include <algorithm>

#include "diagnostics/knowledge/names.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::awaited_rank(const Situation& situation) {
  if (!situation.is_hung() || situation.stall->waiters.empty() || all_ranks_wait(situation)) return {};
  const auto& stall = *situation.stall;
  const bool never_joined = std::all_of(stall.waiters.begin(), stall.waiters.end(), [&](Rank rank) {
    return starts_with_listed(stall.state_of(rank).call, "first-calls");
  });
  auto finding = waiting_finding(situation, never_joined ? Cause::rendezvous : Cause::hang, stall.suspects);
  if (!stall.surely_waiting) finding.confidence = Confidence::possible;
  // With a dead link, too, one rank has launched the fewest calls, or has the GPU that draws most.
  const Rank first = *stall.suspects.begin();
  const auto work = situation.nccl->work_of(first);
  if (stall.state_of(first).wait == Wait::device && (work == GpuWork::unknown || work == GpuWork::open_call))
    finding.confidence = Confidence::possible;
  if (stall.activity == Activity::stopped && stall.unread.empty()) finding.confidence = Confidence::certain;
  show_rank(situation, finding, *stall.suspects.begin());
  finding.details = details::AwaitedRanks{never_joined};
  return {finding};
}

}  // namespace rankwatch
