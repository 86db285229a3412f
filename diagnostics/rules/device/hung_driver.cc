// A node's GPU driver does not answer.
#include "diagnostics/rules/device/gpu_finding.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::hung_driver(const Situation& situation) {
  Findings findings;
  for (const auto& [node, devices] : situation.model.devices.nodes) {
    if (!devices.driver_hung_since) continue;
    auto& finding = findings.emplace_back(gpu_finding(situation, {node}, *devices.driver_hung_since));
    finding.confidence = Confidence::possible;
    finding.cites = {{Health::kType, *devices.driver_hung_since, node}};
    finding.details = details::HungDriver{devices.latest.problem};
  }
  return findings;
}

}  // namespace rankwatch
