#include "common/wire/transport.h"

#include <zmq.h>

#include <array>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::int64_t kLargestPacket = 256 << 20;
constexpr auto kGatekeeperEndpoint = "inproc://zeromq.zap.01";

Error zmq_error(const std::string& what) { return Error{what + ": " + zmq_strerror(zmq_errno())}; }

// The context is never terminated, since that would wait for peers.
void* context() {
  static void* const instance = [] {
    void* made = zmq_ctx_new();
    zmq_ctx_set(made, ZMQ_BLOCKY, 0);
    zmq_ctx_set(made, ZMQ_MAX_SOCKETS, 8192);
    return made;
  }();
  return instance;
}

}  // namespace

class ZmqSocket : public std::enable_shared_from_this<ZmqSocket> {
 public:
  using OnMessage = std::function<void(const Strings& parts)>;

  ZmqSocket(EventLoop& loop, int type) : loop_{loop}, handle_{zmq_socket(context(), type)} {
    if (handle_ == nullptr) throw zmq_error("cannot open a ZeroMQ socket");
    // No high-water marks: they drop or block, and Link bounds what is in flight.
    set(ZMQ_SNDHWM, 0);
    set(ZMQ_RCVHWM, 0);
    set(ZMQ_MAXMSGSIZE, kLargestPacket);
  }
  ZmqSocket(const ZmqSocket&) = delete;
  ZmqSocket& operator=(const ZmqSocket&) = delete;
  ~ZmqSocket() {
    readable_.reset();
    zmq_close(handle_);
  }

  template <typename Number>
  void set(int option, Number value) {
    set_bytes(option, {reinterpret_cast<const char*>(&value), sizeof value});
  }

  void set_bytes(int option, std::string_view value) {
    if (zmq_setsockopt(handle_, option, value.data(), value.size()) != 0) throw zmq_error("cannot set up ZeroMQ");
  }

  void bind(const std::string& endpoint) {
    if (zmq_bind(handle_, endpoint.c_str()) != 0) throw zmq_error("cannot listen on " + endpoint);
    recheck();
  }

  void unbind(const char* endpoint) { zmq_unbind(handle_, endpoint); }

  void connect(const std::string& endpoint) {
    if (zmq_connect(handle_, endpoint.c_str()) != 0) throw zmq_error("cannot connect to " + endpoint);
    recheck();
  }

  std::string last_endpoint() {
    std::array<char, 256> text{};
    auto size = text.size();
    zmq_getsockopt(handle_, ZMQ_LAST_ENDPOINT, text.data(), &size);
    return text.data();
  }

  void on_message(OnMessage callback) {
    on_message_ = std::move(callback);
    int fd = -1;
    auto size = sizeof fd;
    zmq_getsockopt(handle_, ZMQ_FD, &fd, &size);
    readable_ = loop_.on_readable(fd, [this] { drain(); });
    recheck();
  }

  bool is_readable() {
    int events = 0;
    auto size = sizeof events;
    zmq_getsockopt(handle_, ZMQ_EVENTS, &events, &size);
    recheck();
    return (events & ZMQ_POLLIN) != 0;
  }

  // The packet is dropped if the peer is not connected.
  void send(Words parts) {
    auto left = parts.size();
    for (const auto part : parts) {
      if (zmq_send(handle_, part.data(), part.size(), ZMQ_DONTWAIT | (--left > 0 ? ZMQ_SNDMORE : 0)) < 0) break;
    }
    recheck();
  }

 private:
  // ZMQ_FD signals only changes, and any call on the socket may use the signal up (zmq_getsockopt(3)).
  void recheck() {
    if (!recheck_) recheck_ = loop_.after(0ms, [this] { drain(); });
  }

  void drain() {
    const auto self = shared_from_this();
    recheck_.reset();
    // Packets are read in batches, so that a flood of them starves no timer.
    for (int batch = 0; batch < 64; ++batch) {
      const auto parts = receive();
      if (parts.empty()) return;
      on_message_(parts);
      if (self.use_count() == 1) return;  // the callback let go of this socket
    }
    recheck();
  }

  Strings receive() {
    Strings parts;
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, handle_, ZMQ_DONTWAIT) >= 0) {
      parts.emplace_back(static_cast<const char*>(zmq_msg_data(&part)), zmq_msg_size(&part));
      if (zmq_msg_more(&part) == 0) break;
    }
    zmq_msg_close(&part);
    return parts;
  }

  EventLoop& loop_;
  void* handle_;
  OnMessage on_message_;
  Subscription readable_;
  Subscription recheck_;
};

KeyPair make_key_pair() {
  std::array<char, 41> public_key{};
  std::array<char, 41> secret_key{};
  if (zmq_curve_keypair(public_key.data(), secret_key.data()) != 0) throw zmq_error("cannot make CURVE keys");
  return {.public_key = public_key.data(), .secret_key = secret_key.data()};
}

KeyPair key_pair_of(const std::array<unsigned char, 32>& secret_key) {
  std::array<char, 41> public_text{};
  std::array<char, 41> secret_text{};
  zmq_z85_encode(secret_text.data(), secret_key.data(), secret_key.size());
  if (zmq_curve_public(public_text.data(), secret_text.data()) != 0) throw zmq_error("cannot make CURVE keys");
  return {.public_key = public_text.data(), .secret_key = secret_text.data()};
}

std::string tcp_endpoint(const std::string& address, int port) {
  return contains(address, ":") ? strf("tcp://[{}]:{}", address, port) : strf("tcp://{}:{}", address, port);
}

Router::Router(EventLoop& loop, const KeyPair& keys, const std::string& client_key, OnPacket on_packet)
    : gatekeeper_{std::make_shared<ZmqSocket>(loop, ZMQ_REP)}, socket_{std::make_shared<ZmqSocket>(loop, ZMQ_ROUTER)} {
  // CURVE alone admits any client that knows our public key. ZAP (RFC 27) is where that is narrowed to one.
  std::string admitted(32, '\0');
  zmq_z85_decode(reinterpret_cast<std::uint8_t*>(admitted.data()), client_key.c_str());
  gatekeeper_->on_message([gatekeeper = gatekeeper_.get(), admitted](const Strings& request) {
    const bool known = request.size() == 7 && request[5] == "CURVE" && request[6] == admitted;
    gatekeeper->send({"1.0", request.at(1), known ? "200" : "400", "", "", ""});
  });
  gatekeeper_->bind(kGatekeeperEndpoint);

  socket_->set(ZMQ_CURVE_SERVER, 1);
  socket_->set_bytes(ZMQ_CURVE_SECRETKEY, keys.secret_key);
  socket_->set_bytes(ZMQ_ZAP_DOMAIN, "rankwatch");
  socket_->set(ZMQ_ROUTER_MANDATORY, 1);
  socket_->set(ZMQ_ROUTER_HANDOVER, 1);
  socket_->set(ZMQ_BACKLOG, 4096);
  socket_->set(ZMQ_HANDSHAKE_IVL, 0);  // each agent keeps a connection on which it never begins one
  socket_->set(ZMQ_IPV6, 1);
  socket_->on_message([on_packet = std::move(on_packet)](const Strings& parts) {
    if (parts.size() == 2) on_packet(parts[0], parts[1]);
  });
}

// Closing frees a name only a moment later, and the next router may come at once.
Router::~Router() { gatekeeper_->unbind(kGatekeeperEndpoint); }

void Router::bind(const std::string& endpoint) { socket_->bind(endpoint); }

int Router::bind_tcp() {
  socket_->bind("tcp://*:*");
  return std::stoi(split(socket_->last_endpoint(), ":").back());
}

void Router::send(const std::string& peer, std::string_view packet) { socket_->send({peer, packet}); }

bool Router::has_backlog() { return socket_->is_readable(); }

Dealer::Dealer(EventLoop& loop, const std::string& name, const KeyPair& keys, const std::string& router_key,
               OnPacket on_packet)
    : socket_{std::make_shared<ZmqSocket>(loop, ZMQ_DEALER)} {
  socket_->set_bytes(ZMQ_ROUTING_ID, name);
  socket_->set_bytes(ZMQ_CURVE_SERVERKEY, router_key);
  socket_->set_bytes(ZMQ_CURVE_PUBLICKEY, keys.public_key);
  socket_->set_bytes(ZMQ_CURVE_SECRETKEY, keys.secret_key);
  socket_->set(ZMQ_CONNECT_TIMEOUT, 2000);  // the kernel's own retries would back off for minutes
  socket_->on_message([on_packet = std::move(on_packet)](const Strings& parts) { on_packet(parts.front()); });
}

void Dealer::connect(const std::string& endpoint) {
  socket_->set(ZMQ_IPV6, contains(endpoint, "[") ? 1 : 0);
  socket_->connect(endpoint);
}

void Dealer::bind(const std::string& endpoint) { socket_->bind(endpoint); }

void Dealer::send(std::string_view packet) { socket_->send({packet}); }

}  // namespace rankwatch
