// All ranks have launched the same NCCL calls, and wait for their GPUs to end them.
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::endless_call(const Situation& situation) {
  if (!all_ranks_wait(situation)) return {};
  const auto& stall = *situation.stall;
  const auto call = situation.nccl->common_call(stall.waiters);
  if (!call || waiters_in(stall, Wait::device) != stall.waiters) return {};
  auto finding = waiting_finding(situation, Cause::hang, {});
  show_rank(situation, finding, *stall.waiters.begin());
  finding.details = details::EndlessCall{*call};
  return {finding};
}

}  // namespace rankwatch
