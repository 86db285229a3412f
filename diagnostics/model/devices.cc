#include "diagnostics/model/devices.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace rankwatch {
namespace {

// One fault often shows in stages, such as an ECC error and then a request for a reset.
constexpr Millis kOneFault = 1min;

void add_to(GpuEvent& event, Millis time, const GpuFaults& faults) {
  const auto earlier = time - event.time < kOneFault ? event.faults : GpuFaults{};
  event = {time,
           {.lost = earlier.lost || faults.lost,
            .ecc_errors = earlier.ecc_errors + faults.ecc_errors,
            .remap_failed = earlier.remap_failed || faults.remap_failed,
            .recovery_action = faults.recovery_action.empty() ? earlier.recovery_action : faults.recovery_action,
            .nvlinks_down = earlier.nvlinks_down + faults.nvlinks_down}};
}

void add_port_events(NodeDevices& node, Millis time, const std::vector<RdmaPort>& ports) {
  for (const auto& port : ports) {
    const auto& before = node.latest.ports;
    const auto same =
        std::find_if(before.begin(), before.end(), [&](const RdmaPort& one) { return one.name == port.name; });
    const auto faults = same != before.end() ? faults_between(*same, port) : PortFaults{};
    if (faults.lost_link()) {
      node.link_losses[port.name] = {time, faults};
    } else if (faults.any()) {
      auto& event = node.port_errors[port.name];
      event.time = time;
      for (const auto& [name, rise] : faults.rises) event.faults.rises[name] += rise;
    }
  }
}

}  // namespace

void Devices::add(Origin origin, const Health& health, bool after_failure) {
  auto& node = nodes[origin.node];
  const auto& gpus = health.state.gpus;
  for (std::size_t index = 0; index < gpus.size(); ++index) {
    // What the first reading's counters hold is from before the job. A lost GPU is a fault however long ago it went.
    const auto faults = index < node.last_listed.size() ? faults_between(node.last_listed[index], gpus[index])
                                                        : GpuFaults{.lost = gpus[index].lost};
    if (faults.any()) add_to(node.gpus[index], origin.time, faults);
  }
  add_port_events(node, origin.time, health.ports);
  node.driver_hung_since = health.driver_hung ? node.driver_hung_since.value_or(origin.time) : std::optional<Millis>{};

  const auto before = std::exchange(node.latest, health).state.gpus;
  for (std::size_t index = 0; after_failure && index < std::min(before.size(), gpus.size()); ++index) {
    auto& processes = node.latest.state.gpus[index].processes;
    if (processes.size() < before[index].processes.size()) processes = before[index].processes;
  }
  if (!gpus.empty()) node.last_listed = gpus;
}

void Devices::add(Origin origin, const Xid& xid, std::optional<LogPlace> place) {
  const auto same = std::find_if(xids.begin(), xids.end(), [&](const XidEvent& old) {
    return old.seen.node == origin.node && old.seen.event.pci == xid.pci && old.seen.event.xid == xid.xid;
  });
  if (same == xids.end()) return add_bounded(xids, {{origin.time, origin.node, xid}, place});
  same->seen.time = origin.time;
  if (!xid.line.empty()) same->seen.event.line = xid.line;
}

NodeGpus Devices::gpus_on(Node node, const Snapshot* snapshot) const {
  const bool has_tool = snapshot != nullptr && snapshot->gpus.contains(node);
  const auto* last = nodes.contains(node) ? &nodes.at(node).latest : nullptr;
  if (last == nullptr || (has_tool && (last->from_tool || (last->state.gpus.empty() && last->problem.empty()))))
    return has_tool ? snapshot->gpus.at(node) : NodeGpus{};
  return {last->state.gpus.empty() && has_tool ? snapshot->gpus.at(node).state : last->state, last->problem};
}

bool differ_in_faults(const Health& before, const Health& now) {
  const auto same_gpu = [](const Gpu& a, const Gpu& b) {
    return !faults_between(a, b).any() && !faults_between(b, a).any();
  };
  const auto same_port = [](const RdmaPort& a, const RdmaPort& b) {
    return a.active == b.active && a.errors == b.errors;
  };
  const auto& [earlier, later] = std::tie(before.state.gpus, now.state.gpus);
  return before.driver_hung != now.driver_hung ||
         !std::equal(earlier.begin(), earlier.end(), later.begin(), later.end(), same_gpu) ||
         !std::equal(before.ports.begin(), before.ports.end(), now.ports.begin(), now.ports.end(), same_port);
}

RankSet users_of(const JobLayout& layout, Node node, const Gpu& gpu) {
  RankSet users{gpu.ranks.begin(), gpu.ranks.end()};
  for (const auto& process : gpu.processes) {
    const auto rank = process.rank ? process.rank : layout.rank_of(node, process.pid);
    if (rank && !process.is_stray) users.insert(*rank);
  }
  return users;
}

}  // namespace rankwatch
