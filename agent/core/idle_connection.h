// A TCP connection to the coordinator on which nothing is sent. The kernel closes it when the coordinator dies.
//
// A firewall answers a packet with a refusal or a reset, just as a host does whose process is gone. But it never closes
// a connection in the ordinary way, so only that proves a death.
#pragma once

#include "common/base/event_loop.h"
#include "common/base/unique_fd.h"

namespace rankwatch {

class IdleConnection {
 public:
  explicit IdleConnection(EventLoop& loop) : loop_{loop} {}

  // Call it when the coordinator has just answered. It connects again after a reset, but not at once.
  void keep_open(const std::string& address, int port);
  [[nodiscard]] bool was_closed_by_peer() const { return was_closed_by_peer_; }

 private:
  void on_readable();

  EventLoop& loop_;
  UniqueFd socket_;
  Subscription reading_;
  std::optional<Millis> tried_at_;
  bool was_closed_by_peer_ = false;
};

}  // namespace rankwatch
