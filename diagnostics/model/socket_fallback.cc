#include "diagnostics/model/socket_fallback.h"

namespace rankwatch {

std::optional<SocketFallback> socket_fallback_on(const JobModel& model, Node node) {
  const auto& setup = model.setup;
  const auto installed = setup.inventories.find("installed");
  if (model.manifest.nodes.size() < 2 || installed == setup.inventories.end() || !installed->second.contains(node) ||
      !model.devices.nodes.contains(node))
    return std::nullopt;
  const auto transports = setup.nccl_transports.find(node);
  const bool has_said = transports != setup.nccl_transports.end();
  if (has_said ? !transports->second.contains("NET/Socket") : !model.tcp_use.is_steady_on(node)) return std::nullopt;
  const auto& facts = installed->second.at(node);
  if (variable_of(facts, "variable NCCL_IB_DISABLE") == "1" ||
      lower_case(variable_of(facts, "variable NCCL_NET")) == "socket")
    return std::nullopt;
  for (const auto& port : model.devices.nodes.at(node).latest.ports) {
    if (port.active) return SocketFallback{node, port, !has_said};
  }
  return std::nullopt;
}

std::optional<SocketFallback> find_socket_fallback(const JobModel& model) {
  for (const auto& [node, devices] : model.devices.nodes) {
    if (auto fallback = socket_fallback_on(model, node)) return fallback;
  }
  return std::nullopt;
}

}  // namespace rankwatch
