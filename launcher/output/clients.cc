#include "launcher/output/clients.h"

#include <sys/socket.h>

#include <thread>

#include "common/base/files.h"
#include "common/base/sockets.h"
#include "launcher/output/debug_log.h"

namespace rankwatch {
namespace {

constexpr Millis kFollowerTimeout = 10s;

}  // namespace

Clients::Clients(EventLoop& loop, const Job& job, UniqueFd feed, const std::function<void(Node, int)>& on_signal)
    : loop_{loop} {
  feeds_.emplace_back(loop, std::move(feed), [on_signal](int signal) { on_signal(0, signal); });
  send_debug_log_to([this](const std::string& line) { feeds_.front().say(line); });
  for (const auto& follower : job.followers) {
    auto sockets = make_socket_pair();
    follower.connection->keep_alive(job.manifest.policy.node_timeout + 10s);
    std::thread{[connection = follower.connection, socket = std::move(sockets.theirs), alive = relays_]() mutable {
      relay(connection, std::move(socket));
    }}.detach();
    feeds_.emplace_back(loop, std::move(sockets.ours),
                        [on_signal, node = static_cast<Node>(feeds_.size())](int signal) { on_signal(node, signal); });
  }
}

void Clients::announce(const std::vector<int>& ranks_per_node) {
  FeedItem item{.kind = FeedItem::Kind::ranks};
  for (const int count : ranks_per_node) item.bytes += std::to_string(count) + "\n";
  send_to_all(item);
}

void Clients::send_to_all(const FeedItem& item) {
  for (auto& feed : feeds_) feed.send(item);
}

// A follower hangs up once it has everything. One that is cut off is not waited for.
void Clients::close(int exit_status, const Callback& on_closed) {
  debug("the coordinator ends with status {}", exit_status);
  send_debug_log_to({});  // nothing may follow the last item
  for (auto& feed : feeds_) {
    feed.close({.kind = FeedItem::Kind::exit, .number = exit_status},
               [this, is_first = &feed == &feeds_.front()] { has_closed_ |= is_first; });
  }
  const auto check = [this, on_closed, deadline = monotonic_now() + kFollowerTimeout] {
    if (has_closed_ && (relays_.use_count() == 1 || monotonic_now() > deadline)) on_closed();
  };
  closing_ = loop_.every(2ms, check);
  check();
}

}  // namespace rankwatch
