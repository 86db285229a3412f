// All ranks wait, and nothing singles one of them out.
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::all_waiting(const Situation& situation) {
  if (!all_ranks_wait(situation)) return {};
  const auto& stall = *situation.stall;
  // A time-out's own message may say more, such as that there is no route to a host.
  if (const auto* timeout = first_timeout(situation);
      timeout != nullptr && (!stall.is_overdue() || timeout->event->cause() != Cause::hang))
    return {};
  const bool all_join = waiters_in(stall, Wait::rendezvous) == stall.waiters;
  auto finding = waiting_finding(situation, all_join ? Cause::rendezvous : Cause::hang, {});
  finding.confidence = Confidence::possible;
  show_rank(situation, finding, *stall.waiters.begin());
  finding.details = details::AllWaiting{};
  return {finding};
}

}  // namespace rankwatch
