#include "launcher/hosts/layout.h"

namespace rankwatch {

void Layout::add(const Host& host, int role, std::optional<int> count, Environment variables) {
  const Node node = node_of_host.try_emplace(host.host, static_cast<Node>(nodes.size())).first->second;
  if (node == std::ssize(nodes)) nodes.push_back({.host = host.host, .slots = 0});
  auto& slots = nodes[node].slots;
  slots = slots && count ? std::optional{*slots + *count} : std::nullopt;
  blocks.push_back({node, role, count, std::move(variables)});
}

}  // namespace rankwatch
