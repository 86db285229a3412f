// The verdict for when nothing else is found. It is certain only for a job whose ranks were all seen to finish.
#include "diagnostics/model/survival.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::no_failure(const Situation& situation) {
  const auto& model = situation.model;
  const auto* success = model.coverage.progress ? nullptr : success_in(model);
  Finding finding{.role = FindingRole::context, .weight = 1, .details = details::NoFailure{success}};
  if (model.run.was_stopped_for(StopCause::finished)) {
    finding.confidence = Confidence::certain;
    finding.cites = {cite(*model.run.stopping)};
  } else if (success != nullptr) {
    finding.line = quote(*success);
    finding.cites = {cite_line(*success)};
  } else if (!model.coverage.progress) {
    finding.confidence = Confidence::possible;
  }
  if (const auto* last = model.snapshots.last(); last != nullptr && model.manifest.is_attached())
    finding.snapshot = last->asked.snapshot;
  return {finding};
}

}  // namespace rankwatch
