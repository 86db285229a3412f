// Ranks of an attached job were not found. If all that were found wait, the missing ones may be why.
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::missing_ranks(const Situation& situation) {
  const auto& model = situation.model;
  if (!model.manifest.is_attached() || !model.run.launched || !model.run.lost_nodes.empty()) return {};
  const auto missing = model.layout.all_but(model.run.running);
  if (missing.empty()) return {};
  Finding finding{.role = FindingRole::context};
  if (all_ranks_wait(situation)) {
    finding = waiting_finding(situation, Cause::unknown, {});
    finding.confidence = Confidence::possible;
    finding.weight = kWeightOfWait;
  }
  add_citation(finding, cite(*model.run.launched));
  finding.details = details::MissingRanks{missing};
  return {finding};
}

}  // namespace rankwatch
