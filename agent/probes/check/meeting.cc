#include "agent/probes/check/meeting.h"

#include <sys/socket.h>

#include <thread>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

UniqueFd admit(const CheckOrder& order, const UniqueFd& listener, Millis deadline) {
  while (await_readable(listener.get(), deadline - monotonic_now())) {
    UniqueFd socket{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (await_readable(socket.get(), 1s) && read_some(socket.get(), order.password.size()) == order.password)
      return socket;
  }
  throw Error{"no connection came"};
}

UniqueFd call_on_leader(const CheckOrder& order, Millis deadline) {
  while (true) {
    auto socket = connect_tcp(order.address, order.port, std::max<Millis>(deadline - monotonic_now(), 1s));
    if (socket && write_all(socket.get(), order.password)) return socket;
    if (errno != ECONNREFUSED || monotonic_now() > deadline)
      throw os_error(strf("cannot connect to {}", order.address));
    std::this_thread::sleep_for(20ms);
  }
}

}  // namespace

std::vector<UniqueFd> meet(const CheckOrder& order, int each) {
  const auto listener = order.leads ? listen_tcp(order.port) : UniqueFd{};
  if (order.leads && !listener) throw os_error(strf("cannot listen on port {}", order.port));
  const auto deadline = monotonic_now() + (order.subject == Subject::tcp ? 5s : order.deadline / 2);
  std::vector<UniqueFd> sockets(static_cast<std::size_t>(each) * (order.leads ? order.followers : 1));
  for (auto& socket : sockets)
    socket = order.leads ? admit(order, listener, deadline) : call_on_leader(order, deadline);
  return sockets;
}

}  // namespace rankwatch
