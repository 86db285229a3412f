// The output of nvidia-smi shows GPUs that need repair. One listing does not say since when, so it counts only if
// there is nothing else to go by.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::listed_problems(const Situation& situation) {
  const auto& model = situation.model;
  if (model.coverage.progress || !situation.errors.empty()) return {};
  Finding finding{.cause = Cause::gpu_fault, .confidence = Confidence::possible, .weight = kWeightOfStatus};
  details::ListedProblems listed;
  for (const auto& [node, devices] : model.devices.nodes) {
    const auto& gpus = devices.latest.state.gpus;
    for (std::size_t index = 0; index < gpus.size(); ++index) {
      if (!needs_repair(gpus[index])) continue;
      listed.gpus.emplace_back(index, &gpus[index]);
      add_citation(finding, {.type = Health::kType});
    }
  }
  if (listed.gpus.empty()) return {};
  finding.details = std::move(listed);
  return {finding};
}

}  // namespace rankwatch
