// Ranks of a job that something else has started were not found. If all that were found wait, the missing ones may be
// why.
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::missing_ranks(const Situation& situation) {
  const auto& model = situation.model;
  // The copies of `watch` and the ranks below a launcher come one by one, so they are missed only after a while.
  const bool may_lack_ranks = (model.manifest.is_guest || model.layout.has_found_ranks()) && !model.run.is_over() &&
                              model.run.now - launch_time(model.run) >= model.policy().hang_timeout;
  if ((!model.manifest.is_attached() && !may_lack_ranks) || !model.run.launched || !model.run.lost_nodes.empty())
    return {};
  const auto missing = model.unseen_ranks();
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
