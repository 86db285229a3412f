#include "diagnostics/model/socket_fallback.h"

namespace rankwatch {

std::optional<SocketFallback> find_socket_fallback(const JobModel& model) {
  const auto& setup = model.setup;
  if (model.manifest.nodes.size() < 2 || !setup.inventories.contains("installed")) return std::nullopt;
  for (const auto& [node, facts] : setup.inventories.at("installed")) {
    const bool was_asked = variable_of(facts, "variable NCCL_IB_DISABLE") == "1" ||
                           lower_case(variable_of(facts, "variable NCCL_NET")) == "socket";
    const bool uses_sockets =
        setup.nccl_transports.contains(node) && setup.nccl_transports.at(node).contains("NET/Socket");
    if (was_asked || !uses_sockets || !model.devices.nodes.contains(node)) continue;
    for (const auto& port : model.devices.nodes.at(node).latest.ports) {
      if (port.active) return SocketFallback{node, port};
    }
  }
  return std::nullopt;
}

}  // namespace rankwatch
