// A rank's GPU ran out of memory, and these processes held it.
#include <algorithm>

#include "diagnostics/rules/device/gpu_finding.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::memory_holders(const Situation& situation) {
  const auto& layout = situation.model.layout;
  const auto error = std::find_if(situation.errors.begin(), situation.errors.end(), [](const StandingError& one) {
    return one.event->cause() == Cause::gpu_oom && one.time;
  });
  if (error == situation.errors.end()) return {};
  const Rank rank = *error->rank();
  const Node node = layout.node_of(rank);
  const auto gpus = gpus_of(situation, node);
  const auto is_its = [&](const Gpu& gpu) { return users_of(layout, node, gpu).contains(rank); };
  const bool is_gpu_known = std::any_of(gpus.begin(), gpus.end(), is_its);
  Findings findings;
  for (std::size_t index = 0; index < gpus.size(); ++index) {
    const auto& gpu = gpus[index];
    if (gpu.processes.empty() || (is_gpu_known && !is_its(gpu))) continue;
    details::MemoryHolders memory{{node, index, short_pci(gpu.pci)}, gpu.memory_total_mib.value_or(0)};
    for (const auto& process : gpu.processes) {
      const auto& holder = memory.holders.emplace_back(details::MemoryHolders::Holder{
          process, users_of(layout, node, {.processes = {{.pid = process.pid, .rank = process.rank}}})});
      // Inside a container the driver may give pids that mean nothing here. Those have no command.
      const bool is_another = holder.ranks.empty() ? !process.command.empty() : !holder.ranks.contains(rank);
      if (is_gpu_known && is_another && process.memory_mib > memory.total_mib / 10) memory.intruder = holder;
    }
    findings.push_back({.cause = Cause::gpu_oom,
                        .role = FindingRole::context,
                        .witnesses = {rank},
                        .cites = {{Health::kType, *error->time, node}},
                        .details = std::move(memory)});
  }
  return findings;
}

}  // namespace rankwatch
