// A log ends in a repeated notice that the job waits, and no error says more.
#include <algorithm>

#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::repeated_wait(const Situation& situation) {
  const auto& errors = situation.errors;
  const auto notice = std::find_if(errors.begin(), errors.end(),
                                   [](const StandingError& error) { return error.role == MessageRole::waiting; });
  const bool has_reason = std::any_of(errors.begin(), errors.end(), [](const StandingError& error) {
    return error.role == MessageRole::cause && error.event->weight >= kWeightOfMention &&
           error.event->cause() != Cause::preempted;
  });
  if (notice == errors.end() || has_reason || situation.has_complaints()) return {};
  auto finding = waiting_finding(situation, Cause::hang, {});
  finding.confidence = Confidence::possible;
  finding.place = notice->event->place;
  finding.line = quote(*notice->event);
  finding.cites = {cite_line(*notice->event)};
  finding.details = details::RepeatedWait{notice->event};
  return {finding};
}

}  // namespace rankwatch
