#include "agent/core/connect_probes.h"

#include <sys/socket.h>

#include "common/base/sockets.h"

namespace rankwatch {
namespace {

constexpr Millis kProbeDeadline = 2s;

}  // namespace

int ConnectProbes::listen() {
  listener_ = listen_tcp(0);
  if (!listener_) return 0;
  accepting_ = loop_.on_readable(
      listener_.get(), [this] { const UniqueFd unread{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}; });
  return local_port(listener_.get());
}

void ConnectProbes::find_routes(const FindRoutes& order) {
  const auto routes = std::make_shared<Routes>(Routes{std::vector<Route>(order.addresses.size())});
  const auto awaited = std::make_shared<std::size_t>(order.addresses.size());
  route_probes_.clear();
  for (std::size_t index = 0; index < order.addresses.size(); ++index) {
    routes->routes[index].interface = interface_towards(order.addresses[index]);
    route_probes_.push_back(probe_connect(loop_, order.addresses[index], order.port, kProbeDeadline,
                                          [this, routes, awaited, index](int error) {
                                            routes->routes[index].answered = error == 0;
                                            if (--*awaited == 0) send_(*routes);
                                          }));
  }
}

void ConnectProbes::try_peers(const StackRequest& request) {
  const auto reach = std::make_shared<Reach>(Reach{.snapshot = request.snapshot});
  const auto awaited = std::make_shared<std::size_t>(request.peers.size());
  if (request.peers.empty()) send_(Observed{*reach});
  for (const auto& peer : request.peers) {
    peer_probes_[request.snapshot].push_back(probe_connect(loop_, peer.address, peer.port, kProbeDeadline,
                                                           [this, reach, awaited, node = peer.node](int error) {
                                                             if (error != 0) reach->unreachable.push_back(node);
                                                             if (--*awaited > 0) return;
                                                             send_(Observed{*reach});
                                                             peer_probes_.erase(reach->snapshot);
                                                           }));
  }
}

}  // namespace rankwatch
