// An RDMA port has lost its link. That is context, and becomes the verdict only if it explains that.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::port_down(const Situation& situation) {
  Findings findings;
  for (const auto& [node, devices] : situation.model.devices.nodes) {
    for (const auto& [name, event] : devices.link_losses) {
      findings.push_back({.cause = Cause::network,
                          .role = FindingRole::context,
                          .weight = kWeightOfSystem,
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
