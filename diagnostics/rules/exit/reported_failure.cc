// A launcher says that a process aborted or failed, and that is all.
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::reported_failure(const Situation& situation) {
  auto findings = findings_of_errors(situation, [](const StandingError& error) {
    return error.role == MessageRole::cause && weight_of(error) < kWeightOfEnding;
  });
  for (const auto& error : situation.errors) {
    if (!findings.empty() || error.role != MessageRole::aftermath) continue;
    findings.push_back({.cause = Cause::unknown,
                        .role = FindingRole::symptom,
                        .place = error.event->place,
                        .line = quote(*error.event),
                        .cites = {cite_line(*error.event)},
                        .details = details::Complaint{&error}});
  }
  return findings;
}

}  // namespace rankwatch
