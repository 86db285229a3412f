// ZeroMQ on the event loop: the coordinator's ROUTER and an agent's DEALER, both under CURVE.
// Packets can be lost here; Link makes up for that.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "common/base/event_loop.h"
#include "common/base/text.h"

namespace rankwatch {

// In Z85.
struct KeyPair {
  std::string public_key;
  std::string secret_key;
};
KeyPair make_key_pair();
KeyPair key_pair_of(const std::array<unsigned char, 32>& secret_key);

std::string tcp_endpoint(const std::string& address, int port);

class ZmqSocket;

class Router {
 public:
  using OnPacket = std::function<void(const std::string& peer, std::string_view packet)>;

  // Admits only peers that hold the secret of `client_key`. A process can have only one Router at a time.
  Router(EventLoop& loop, const KeyPair& keys, const std::string& client_key, OnPacket on_packet);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router();

  void bind(const std::string& endpoint);
  // Binds on all addresses. Returns the port.
  int bind_tcp();

  void send(const std::string& peer, std::string_view packet);
  // Whether packets wait to be handed on. Peers take turns, a packet each.
  [[nodiscard]] bool has_backlog();

 private:
  std::shared_ptr<ZmqSocket> gatekeeper_;
  std::shared_ptr<ZmqSocket> socket_;
};

class Dealer {
 public:
  using OnPacket = std::function<void(std::string_view packet)>;

  Dealer(EventLoop& loop, const std::string& name, const KeyPair& keys, const std::string& router_key,
         OnPacket on_packet);

  void connect(const std::string& endpoint);
  void bind(const std::string& endpoint);
  void send(std::string_view packet);

 private:
  std::shared_ptr<ZmqSocket> socket_;
};

}  // namespace rankwatch
