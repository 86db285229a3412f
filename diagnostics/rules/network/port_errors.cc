// An RDMA port has counted errors, and has kept its link. That is worth knowing when ranks have waited in vain.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::port_errors(const Situation& situation) {
  Findings findings;
  for (const auto& [node, devices] : situation.model.devices.nodes) {
    for (const auto& [name, event] : devices.port_errors) {
      if (!situation.is_hung() && !situation.has_complaints()) continue;
      findings.push_back({.role = FindingRole::context,
                          .nodes = {node},
                          .time = event.time,
                          .can_be_survived = true,
                          .cites = {{Health::kType, event.time, node}},
                          .details = details::Port{name, event.faults}});
    }
  }
  return findings;
}

}  // namespace rankwatch
