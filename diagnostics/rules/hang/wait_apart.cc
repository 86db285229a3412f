// All ranks wait, nothing says for whom, and a few of them wait somewhere else than the rest.
#include <algorithm>

#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::wait_apart(const Situation& situation) {
  if (!all_ranks_wait(situation)) return {};
  const auto& stall = *situation.stall;
  // A CPU runs ahead of its GPU, so where it waits for that says nothing.
  const auto is_held_by_gpu = [&](Rank rank) {
    return stall.state_of(rank).wait == Wait::device || situation.nccl->work_of(rank) == GpuWork::nccl;
  };
  if (std::all_of(stall.waiters.begin(), stall.waiters.end(), is_held_by_gpu)) return {};
  // Ranks in a collective wait for all others, so those in a send or receive are the ones that hold them up.
  const auto pairwise = waiters_in(stall, Wait::point_to_point);
  const auto odd =
      !pairwise.empty() && pairwise != stall.waiters ? pairwise : odd_ones_of(by_lines(stall, stall.waiters));
  if (odd.empty()) return {};
  auto finding = waiting_finding(situation, Cause::hang, odd);
  finding.confidence = Confidence::possible;
  show_rank(situation, finding, likeliest_stray(situation, odd));
  finding.details = details::WaitApart{};
  return {finding};
}

}  // namespace rankwatch
