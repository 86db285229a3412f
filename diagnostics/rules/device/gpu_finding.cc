#include "diagnostics/rules/device/gpu_finding.h"

#include <algorithm>

namespace rankwatch {

std::vector<Gpu> gpus_of(const Situation& situation, Node node) {
  const auto& devices = situation.model.devices;
  const auto gpus = devices.gpus_on(node, situation.snapshot).state.gpus;
  return gpus.empty() && devices.nodes.contains(node) ? devices.nodes.at(node).last_listed : gpus;
}

Finding gpu_finding(const Situation& situation, const details::GpuPlace& gpu, Millis time) {
  const auto& model = situation.model;
  const auto gpus = gpus_of(situation, gpu.node);
  Finding finding{
      .cause = Cause::gpu_fault, .role = FindingRole::context, .weight = kWeightOfSystem, .nodes = {gpu.node}};
  if (!model.coverage.progress) return finding;
  finding.time = time;
  finding.can_be_survived = true;
  if (!gpu.index || *gpu.index >= gpus.size()) return finding;
  finding.ranks = users_of(model.layout, gpu.node, gpus[*gpu.index]);
  // Inside a container the driver may give pids that mean nothing here, and then no GPU has a known rank.
  finding.is_unrelated = finding.ranks.empty() && std::any_of(gpus.begin(), gpus.end(), [&](const Gpu& other) {
                           return !users_of(model.layout, gpu.node, other).empty();
                         });
  return finding;
}

}  // namespace rankwatch
