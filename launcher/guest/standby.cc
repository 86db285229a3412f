#include "launcher/guest/standby.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "launcher/guest/helper_process.h"

namespace rankwatch {
namespace {

// A request is one byte: a signal's number, or the negated descriptor of a stream to close.
constexpr timespec kSchedulersRound{.tv_nsec = 25'000'000};  // Slurm signals a job's processes one by one
constexpr Millis kAnswerTimeout = 500ms;

void answer_front(int socket, std::list<Relay>& relays) {
  for (signed char request = 0; ::read(socket, &request, 1) == 1;) {
    relays.remove_if([&](const Relay& relay) { return relay.target() == -request; });
    if (request < 0) continue;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, request);
    int got = 0;
    while ((got = ::sigtimedwait(&signals, nullptr, &kSchedulersRound)) < 0 && errno == EINTR) {
    }
    const char answer = got == request ? 1 : 0;
    ::send(socket, &answer, 1, MSG_NOSIGNAL);
  }
}

void pass_rest(std::list<Relay>& relays) {
  while (!relays.empty()) {
    std::vector<pollfd> sources;
    for (const auto& relay : relays) sources.push_back({.fd = relay.source(), .events = POLLIN});
    ::poll(sources.data(), sources.size(), -1);
    relays.remove_if([](Relay& relay) { return relay.pass_once() >= Relay::Step::ended; });
  }
}

}  // namespace

Standby::Standby(std::list<Relay>& relays) {
  auto sockets = make_socket_pair();
  pid_ = ::fork();
  if (pid_ < 0) throw os_error("cannot start a process");
  if (pid_ > 0) {
    socket_ = std::move(sockets.ours);
    return;
  }
  std::set<int> kept{STDOUT_FILENO, STDERR_FILENO, sockets.theirs.get()};
  for (const auto& relay : relays) kept.insert(relay.source());
  become_helper("rankwatch-relay", kept);
  answer_front(sockets.theirs.get(), relays);
  pass_rest(relays);
  ::_exit(0);
}

// A late answer would be taken for the next signal's, so a standby that has been late once is not asked again.
bool Standby::has_got(int signal) {
  const auto request = static_cast<signed char>(signal);
  answers_ = answers_ && ::send(socket_.get(), &request, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 &&
             await_readable(socket_.get(), kAnswerTimeout);
  return answers_ && read_some(socket_.get(), 1) == "\1";
}

void Standby::close_stream(int target) const {
  const auto request = static_cast<signed char>(-target);
  ::send(socket_.get(), &request, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace rankwatch
