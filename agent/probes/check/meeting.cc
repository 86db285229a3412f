#include "agent/probes/check/meeting.h"

#include <sys/socket.h>

#include <thread>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

UniqueFd admit(const CheckOrder& check, const UniqueFd& listener, Millis deadline) {
  while (await_readable(listener.get(), deadline - monotonic_now())) {
    UniqueFd socket{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (await_readable(socket.get(), 1s) && read_some(socket.get(), check.password.size()) == check.password)
      return socket;
  }
  throw Error{"no connection came"};
}

UniqueFd call_on_leader(const CheckOrder& check, Millis deadline) {
  while (true) {
    auto socket = connect_tcp(check.address, check.port, std::max<Millis>(deadline - monotonic_now(), 1s));
    if (socket && write_all(socket.get(), check.password)) return socket;
    if (errno != ECONNREFUSED || monotonic_now() > deadline)
      throw os_error(strf("cannot connect to {}", check.address));
    std::this_thread::sleep_for(20ms);
  }
}

}  // namespace

std::vector<UniqueFd> meet(const CheckOrder& check, int each) {
  const auto listener = check.leads ? listen_tcp(check.port) : UniqueFd{};
  if (check.leads && !listener) throw os_error(strf("cannot listen on port {}", check.port));
  const auto deadline = monotonic_now() + (check.subject == CheckSubject::tcp ? 5s : check.deadline / 2);
  std::vector<UniqueFd> sockets(static_cast<std::size_t>(each) * (check.leads ? check.followers : 1));
  for (auto& socket : sockets)
    socket = check.leads ? admit(check, listener, deadline) : call_on_leader(check, deadline);
  return sockets;
}

}  // namespace rankwatch
