#include "agent/core/rejoin_listener.h"

#include "agent/core/rejoin.h"
#include "common/base/error.h"
#include "common/base/sockets.h"
#include "common/base/stream.h"

namespace rankwatch {

RejoinListener::RejoinListener(EventLoop& loop, const Bootstrap& bootstrap, OnOffer on_offer)
    : loop_{loop}, on_offer_{std::move(on_offer)}, listener_{listen_unix(rejoin_socket_of(bootstrap))} {
  if (!listener_) throw os_error("cannot listen on a Unix socket");
  accepting_ = loop.on_readable(listener_.get(), [this] { accept(); });
}

// Nothing follows the line until the agent has answered.
void RejoinListener::accept() {
  auto socket = accept_own_user(listener_.get());
  if (!socket) return;
  const auto session = sessions_.insert(sessions_.end(), {.socket = std::move(socket)});
  session->reading = read_stream(loop_, session->socket.get(), [this, session](std::string_view bytes) {
    session->line += bytes;
    if (!bytes.empty() && !bytes.ends_with('\n')) return;
    auto whole = std::move(*session);
    sessions_.erase(session);
    if (!bytes.empty()) on_offer_(decode_bootstrap(whole.line), std::move(whole.socket));
  });
}

}  // namespace rankwatch
