// Tests which nodes can reach each other, by opening TCP connections between their agents. No data is sent on them.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "common/base/event_loop.h"
#include "common/base/unique_fd.h"
#include "common/wire/messages.h"

namespace rankwatch {

class ConnectProbes {
 public:
  ConnectProbes(EventLoop& loop, std::function<void(const Reply&)> send) : loop_{loop}, send_{std::move(send)} {}

  // Starts to accept the probes of other agents. Returns the port, or 0 if none can be opened.
  int listen();
  // Before the launch: tries each address of rank 0's node, and sends Routes.
  void find_routes(const FindRoutes& order);
  // For a snapshot: tries each peer, and sends Reach.
  void try_peers(const StackRequest& request);

 private:
  EventLoop& loop_;
  std::function<void(const Reply&)> send_;
  UniqueFd listener_;
  Subscription accepting_;
  std::vector<Subscription> route_probes_;
  std::map<int, std::vector<Subscription>> peer_probes_;  // by snapshot
};

}  // namespace rankwatch
