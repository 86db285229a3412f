// A node could not start its ranks.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::start_failure(const Situation& situation) {
  const auto& failures = situation.model.run.start_failures;
  if (failures.empty()) return {};
  const auto& first = failures.front();
  Finding finding{.cause = Cause::environment,
                  .confidence = Confidence::certain,
                  .weight = kWeightOfSystem,
                  .time = first.time,
                  .details = details::StartFailure{}};
  if (first.event.port_in_use) finding.cause = Cause::rendezvous;
  if (first.event.unreachable) finding.cause = Cause::node_lost;
  for (const auto& failure : failures) {
    finding.nodes.insert(failure.node);
    add_citation(finding, cite(failure));
  }
  return {finding};
}

}  // namespace rankwatch
