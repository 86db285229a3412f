#include "agent/probes/gpu/ras_client.h"

#include "common/base/files.h"
#include "common/base/sockets.h"

namespace rankwatch {
namespace {

constexpr Millis kGreetingTimeout = 150ms;
constexpr Millis kTimeout = 3s;
constexpr std::size_t kLongestReply = 16 << 20;

// All ranks of a node listen on the one port, and a stopped one takes connections without ever answering.
UniqueFd greeted_connection(const std::string& address, Millis deadline) {
  const auto colon = address.rfind(':');
  const auto hosts = split(address.substr(0, colon), "[]");
  const int port = parse_number<std::uint16_t>(address.substr(colon + 1)).value_or(0);
  while (!hosts.empty() && monotonic_now() < deadline) {
    auto socket = connect_tcp(hosts[0] == "localhost" ? "127.0.0.1" : hosts[0], port, kGreetingTimeout);
    if (!socket && hosts[0] == "localhost") socket = connect_tcp("::1", port, kGreetingTimeout);
    if (!socket || !write_all(socket.get(), "CLIENT PROTOCOL 2\n")) break;
    if (!await_readable(socket.get(), kGreetingTimeout)) continue;
    return read_some(socket.get()).value_or("").starts_with("SERVER PROTOCOL") ? std::move(socket) : UniqueFd{};
  }
  return {};
}

}  // namespace

std::string ask_ras(const std::string& address, bool as_json) {
  const auto deadline = monotonic_now() + kTimeout;
  const auto socket = greeted_connection(address, deadline - kTimeout / 2);
  const auto next = [&] {
    return await_readable(socket.get(), deadline - monotonic_now()) ? read_some(socket.get()).value_or("") : "";
  };
  // A version without JSON refuses it, and answers in text.
  for (const auto* setting : {"TIMEOUT 1\n", as_json ? "SET FORMAT json\n" : "TIMEOUT 1\n"}) {
    if (!socket || !write_all(socket.get(), setting) || next().empty()) return {};
  }
  std::string reply;
  if (!write_all(socket.get(), "VERBOSE STATUS\n")) return reply;
  for (std::string bytes; reply.size() < kLongestReply && !(bytes = next()).empty();) reply += bytes;
  return reply;
}

}  // namespace rankwatch
