#include "launcher/hosts/layout.h"

#include <algorithm>

namespace rankwatch {

void Layout::add(const Host& host, int role, std::optional<int> count, Environment variables) {
  // From the back, where it mostly is.
  const auto known = std::find_if(nodes.rbegin(), nodes.rend(), [&](const Host& one) { return one.host == host.host; });
  const auto node = static_cast<Node>(known != nodes.rend() ? nodes.rend() - known - 1 : std::ssize(nodes));
  if (node == std::ssize(nodes)) nodes.push_back({.host = host.host, .slots = 0});
  auto& slots = nodes[node].slots;
  slots = slots && count ? std::optional{*slots + *count} : std::nullopt;
  blocks.push_back({node, role, count, std::move(variables)});
}

}  // namespace rankwatch
