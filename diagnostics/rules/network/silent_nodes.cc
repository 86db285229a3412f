// Nodes do not answer, so nothing is known of their ranks for now.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::silent_nodes(const Situation& situation) {
  const auto& run = situation.model.run;
  if (run.silent.empty() || !run.lost_nodes.empty() || situation.has_complaints()) return {};
  Finding finding{.role = FindingRole::context, .details = details::SilentNodes{}};
  for (const Node node : run.silent) add_citation(finding, {NodeSilent::kType, run.now, node});
  return {finding};
}

}  // namespace rankwatch
