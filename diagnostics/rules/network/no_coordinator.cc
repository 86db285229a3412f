// The run's coordinator is gone, so nothing is known of what the job has done since.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::no_coordinator(const Situation& situation) {
  const auto& run = situation.model.run;
  if (!run.unwatched_since || run.is_over()) return {};
  Finding finding{.role = FindingRole::context, .details = details::NoCoordinator{}};
  add_citation(finding, {CoordinatorLost::kType, *run.unwatched_since});
  return {finding};
}

}  // namespace rankwatch
