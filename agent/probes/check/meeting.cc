#include "agent/probes/check/meeting.h"

#include <sys/socket.h>

#include <thread>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

UniqueFd admit(const Exam& exam, const UniqueFd& listener, Millis deadline) {
  while (await_readable(listener.get(), deadline - monotonic_now())) {
    UniqueFd socket{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (await_readable(socket.get(), 1s) && read_some(socket.get(), exam.password.size()) == exam.password)
      return socket;
  }
  throw Error{"no connection came"};
}

UniqueFd call_on_leader(const Exam& exam, Millis deadline) {
  while (true) {
    auto socket = connect_tcp(exam.address, exam.port, std::max<Millis>(deadline - monotonic_now(), 1s));
    if (socket && write_all(socket.get(), exam.password)) return socket;
    if (errno != ECONNREFUSED || monotonic_now() > deadline) throw os_error(strf("cannot connect to {}", exam.address));
    std::this_thread::sleep_for(20ms);
  }
}

}  // namespace

std::vector<UniqueFd> meet(const Exam& exam, int each) {
  const auto listener = exam.leads ? listen_tcp(exam.port) : UniqueFd{};
  if (exam.leads && !listener) throw os_error(strf("cannot listen on port {}", exam.port));
  const auto deadline = monotonic_now() + (exam.subject == Subject::tcp ? 5s : exam.deadline / 2);
  std::vector<UniqueFd> sockets(static_cast<std::size_t>(each) * (exam.leads ? exam.followers : 1));
  for (auto& socket : sockets) socket = exam.leads ? admit(exam, listener, deadline) : call_on_leader(exam, deadline);
  return sockets;
}

}  // namespace rankwatch
