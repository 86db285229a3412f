// A line looks like an error and is none. Someone who has only the log to go by may be worried about it.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::harmless_line(const Situation& situation) {
  Findings findings;
  std::set<const Signature*> kinds;
  for (const auto& [key, event] : situation.model.output.events) {
    if (situation.model.coverage.progress || event.role() != MessageRole::noise ||
        !kinds.insert(event.signature).second)
      continue;
    findings.push_back({.role = FindingRole::context,
                        .line = quote(event),
                        .cites = {cite_line(event)},
                        .details = details::HarmlessLine{&event}});
  }
  return findings;
}

}  // namespace rankwatch
