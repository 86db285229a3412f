// A connection or wait failed in the user's own code. With PyTorch that is not about another rank. In any other job it
// may be, so it counts only where nothing else does.
#include <algorithm>

#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::outside_connection(const Situation& situation) {
  const bool has_library_complaint =
      std::any_of(situation.errors.begin(), situation.errors.end(), [](const StandingError& error) {
        return is_complaint(error.role) && !may_lead_outside(error) && error.event->has_traceback;
      });
  auto findings = findings_of_errors(situation, [&](const StandingError& error) {
    return surely_leads_outside(situation, error) || (may_lead_outside(error) && !has_library_complaint);
  });
  for (auto& finding : findings) {
    auto& error = std::get<details::Error>(finding.details);
    error.leads_outside = true;
    finding.cause = Cause::exception;
    finding.is_own_doing = false;
    if (surely_leads_outside(situation, *error.error)) continue;
    finding.confidence = Confidence::possible;
    finding.weight = kWeightOfWait - 2;
    finding.time.reset();
  }
  return findings;
}

}  // namespace rankwatch
