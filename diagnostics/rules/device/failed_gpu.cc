// A reading of a GPU shows a fault that the reading before did not.
#include "diagnostics/rules/device/gpu_finding.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::failed_gpu(const Situation& situation) {
  Findings findings;
  for (const auto& [node, devices] : situation.model.devices.nodes) {
    for (const auto& [index, event] : devices.gpus) {
      if (!situation.model.coverage.progress || index >= devices.last_listed.size()) continue;
      const details::GpuPlace where{node, index, short_pci(devices.last_listed[index].pci)};
      auto& finding = findings.emplace_back(gpu_finding(situation, where, event.time));
      finding.cites = {{Health::kType, event.time, node}};
      finding.details = details::FailedGpu{where, event.faults};
    }
  }
  return findings;
}

}  // namespace rankwatch
