// A whole node has gone. One that is silent when ranks on the others lose their peers has gone as far as they can tell.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::node_lost(const Situation& situation) {
  const auto& run = situation.model.run;
  Finding finding{.cause = Cause::node_lost,
                  .confidence = Confidence::certain,
                  .weight = kWeightOfSystem,
                  .details = details::LostNode{}};
  for (const auto& lost : run.lost_nodes) {
    finding.nodes.insert(lost.node);
    add_citation(finding, cite(lost));
  }
  if (!run.lost_nodes.empty()) {
    finding.time = run.lost_nodes.front().time;
    finding.details = details::LostNode{run.lost_nodes.front().event.why};
  } else if (situation.has_only_victims()) {
    finding.nodes = situation.silent_at_failure();
    finding.confidence = Confidence::likely;
    for (const Node node : finding.nodes) add_citation(finding, {NodeSilent::kType, run.now, node});
  }
  if (finding.nodes.empty()) return {};
  for (const Node node : finding.nodes) finding.ranks.merge(situation.model.layout.ranks_on(node));
  return {finding};
}

}  // namespace rankwatch
