// A log holds launches before the one that is judged.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::earlier_launches(const Situation& situation) {
  Findings findings;
  for (const auto& earlier : situation.model.output.earlier_launches) {
    if (findings.size() == kMostCitations) break;
    findings.push_back(
        {.role = FindingRole::context, .cites = {cite_line(earlier)}, .details = details::OtherLaunches{&earlier}});
  }
  return findings;
}

}  // namespace rankwatch
