#include "launcher/shaping/shape_orders.h"

#include <algorithm>

namespace rankwatch {

ShapeOrders::ShapeOrders(const Job& job, const std::map<Node, Ready>& nodes, int control_port) : job_{job} {
  for (const auto& [node, ready] : nodes) {
    auto& own = addresses_.emplace_back();
    for (const auto& address : ready.addresses) own.push_back(address.address);
  }
  std::set<int> ports{22};
  if (control_port != 0) ports.insert(control_port);
  if (job.via == Via::daemon) ports.insert(job.daemon_port);
  for (const auto& target : job.targets) ports.insert(target ? target->port : 22);
  spared_ports_.assign(ports.begin(), ports.end());
}

Shape ShapeOrders::at(Millis time, Node node) const {
  const auto& hosts = job_.manifest.nodes;
  // A limit that is to come later is tried now, so that nothing that can be known fails in the middle of the job.
  const bool needs_netem =
      time == 0ms && std::any_of(job_.shapes.begin(), job_.shapes.end(), [&](const ShapeSpec& spec) {
        return spec.limit.needs_netem() && spec.applies_to(hosts[node].name());
      });
  Shape order{.limits = limits_at(time, job_.shapes, hosts, addresses_, node),
              .spared_ports = spared_ports_,
              .needs_netem = needs_netem};
  for (const auto& spec : job_.shapes) {
    if (time > 0ms || spec.at == 0ms) continue;
    for (auto& limit : limits_at(spec.at, job_.shapes, hosts, addresses_, node))
      order.later.push_back(std::move(limit));
  }
  return order;
}

}  // namespace rankwatch
