#include "launcher/cli/follower.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/spawn.h"
#include "common/wire/bundle.h"
#include "common/wire/messages.h"
#include "launcher/cli/display.h"

namespace rankwatch {
namespace {

// Its standard input stays open for as long as this process lives, as an SSH channel would.
std::thread start_keeper(const Bundle& bundle, const std::string& bootstrap, int feed) {
  auto stream = make_socket_pair();
  auto environment = own_environment();
  environment.erase("SSH_CONNECTION");
  const pid_t keeper = spawn({.command = agent_command(bundle.directory(), "keep"),
                              .environment = environment,
                              .input = stream.theirs.get(),
                              .output = stream.theirs.get(),
                              .errors = STDERR_FILENO,
                              .dies_with_us = false});
  stream.theirs.reset();
  return std::thread{[keeper, feed, bootstrap, socket = std::move(stream.ours)]() mutable {
    // All that it would write there is its wish for a tunnel.
    const bool is_cut_off = write_all(socket.get(), bootstrap) && !read_some(socket.get()).value_or("").empty();
    socket.reset();
    int status = 0;
    ::waitpid(keeper, &status, 0);
    if (is_cut_off || status != 0)
      static_cast<void>(write_all(feed, is_cut_off ? std::string{kAgentCutOff} : std::string{kAgentDied}));
  }};
}

}  // namespace

int follow_leader(const std::shared_ptr<SecureSocket>& leader, const Bundle& bundle) {
  auto feed = make_socket_pair();
  std::thread{[leader, socket = std::move(feed.theirs)]() mutable { relay(leader, std::move(socket)); }}.detach();
  std::vector<std::thread> keepers;
  const auto last = Display{
      STDOUT_FILENO, [&](const std::string& line) {
        auto bootstrap = decode_bootstrap(line);
        bootstrap.addresses.push_back(peer_address_of(leader->fd()));
        leader->keep_alive(bootstrap.lease + 10s);
        keepers.push_back(start_keeper(bundle, encode(bootstrap), feed.ours.get()));
      }}.show(feed.ours.get());
  // In a container, the end of this process is the end of all. Without a leader, the agent must find that out itself.
  for (auto& keeper : keepers) last ? keeper.join() : keeper.detach();
  if (!last) throw Error{"the connection to the first node is lost", "this node's agent ends its own ranks"};
  return last->number;
}

}  // namespace rankwatch
