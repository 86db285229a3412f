// The commands that show a run: the one that started it, and in a joined run one on each further node.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "launcher/launch/job.h"
#include "launcher/output/feed.h"

namespace rankwatch {

class Clients {
 public:
  // `on_signal` gets 0 when a node's command is gone.
  Clients(EventLoop& loop, const Job& job, UniqueFd feed, const std::function<void(Node, int)>& on_signal);

  void say(const std::string& text) { show("rankwatch: " + text + "\n"); }
  void show(const std::string& text) { send_to_all({.bytes = text}); }
  void announce(const std::vector<int>& ranks_per_node);
  void send_to_all(const FeedItem& item);
  // To its node's own command, if that has one.
  void send(const FeedItem& item) { feeds_[feeds_.size() > 1 ? item.node : Node{0}].send(item); }
  void close(int exit_status, const Callback& on_closed);

 private:
  EventLoop& loop_;
  std::deque<Feed> feeds_;
  std::shared_ptr<int> relays_ = std::make_shared<int>();
  bool has_closed_ = false;
  Subscription closing_;
};

}  // namespace rankwatch
