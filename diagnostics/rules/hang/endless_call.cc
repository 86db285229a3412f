// All ranks wait for GPUs that are in NCCL's calls, or have launched the same ones, and no call ends.
#include <algorithm>

#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::endless_call(const Situation& situation) {
  if (!all_ranks_wait(situation)) return {};
  const auto& waiters = situation.stall->waiters;
  const auto all_are_at = [&](GpuWork work) {
    return std::all_of(waiters.begin(), waiters.end(),
                       [&](Rank rank) { return situation.nccl->work_of(rank) == work; });
  };
  const bool has_begun = all_are_at(GpuWork::nccl);
  if (!has_begun && waiters_in(*situation.stall, Wait::device) != waiters) return {};
  const bool has_open_calls = has_begun || all_are_at(GpuWork::open_call);
  const auto common = situation.nccl->common_call(waiters);
  if (!common && !has_open_calls) return {};
  const auto& own = situation.graph->waiters.at(*waiters.begin()).call;
  auto finding = waiting_finding(situation, Cause::hang, {});
  if (!has_begun) finding.confidence = Confidence::possible;
  show_rank(situation, finding, *waiters.begin());
  finding.details = details::EndlessCall{common && own.sequence == 0 && !has_begun ? *common : own, has_begun};
  return {finding};
}

}  // namespace rankwatch
