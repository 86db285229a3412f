#include "agent/core/idle_connection.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "common/base/error.h"
#include "common/base/sockets.h"

namespace rankwatch {
namespace {

constexpr Millis kLongestConnect = 500ms;
constexpr Millis kPauseBetweenTries = 10s;

}  // namespace

void IdleConnection::keep_open(const std::string& address, int port) {
  if (socket_ || was_closed_by_peer_ || (tried_at_ && monotonic_now() - *tried_at_ < kPauseBetweenTries)) return;
  tried_at_ = monotonic_now();
  try {
    socket_ = connect_tcp(address, port, kLongestConnect);
    if (socket_) reading_ = loop_.on_readable(socket_.get(), [this] { on_readable(); });
  } catch (const Error&) {
    socket_.reset();  // without a descriptor to spare, the agent waits out its lease instead
  }
}

void IdleConnection::on_readable() {
  std::array<char, 64> greeting{};  // ZeroMQ's, which gets no answer
  const auto count = ::recv(socket_.get(), greeting.data(), greeting.size(), MSG_DONTWAIT);
  if (count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR))) return;
  was_closed_by_peer_ = count == 0;
  reading_.reset();
  socket_.reset();
}

}  // namespace rankwatch
