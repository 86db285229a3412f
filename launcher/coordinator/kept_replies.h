// What the agents have kept for a coordinator that takes their job over.
//
// Which rank failed first matters, so the nodes' replies are held until every node has sent its own or cannot be
// reached. They are then handed on in the order in which they arose.
#pragma once

#include <deque>

#include "common/base/event_loop.h"
#include "common/wire/messages.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {

class KeptReplies {
 public:
  struct Item {
    Millis age{};  // at the moment when it is handed on
    Node node = 0;
    Reply reply;
  };
  // A node that could not be reached at first may bring a further batch.
  using OnBatch = std::function<void(std::deque<Item>)>;

  KeptReplies(EventLoop& loop, std::size_t nodes, OnBatch on_batch)
      : loop_{loop}, on_batch_{std::move(on_batch)}, nodes_(nodes) {}

  // Whether the node's replies must go to `add` now.
  [[nodiscard]] bool holds(Node node) const { return !nodes_[node].is_handed_on; }
  void add(Node node, Reply reply);
  // Runs after the node's batch has been handed on.
  void defer(Node node, Callback acknowledge) { nodes_[node].acknowledgements.push_back(std::move(acknowledge)); }

 private:
  struct Held {
    std::deque<Reply> replies;
    std::deque<Reply> notes;  // the fleet's own: that the node is silent, back or lost
    std::vector<Callback> acknowledgements;
    std::optional<Millis> clock_offset;  // ours less the node's; known once its backlog is whole
    bool is_handed_on = false;
  };

  void hand_on();

  EventLoop& loop_;
  OnBatch on_batch_;
  std::vector<Held> nodes_;
  bool has_begun_ = false;
  Subscription handing_on_;
};

// Nothing if any node of a first batch has answered, if only to say that its agent is gone.
std::optional<std::string> why_none_was_reached(const std::deque<KeptReplies::Item>& items, const JobLayout& layout);

}  // namespace rankwatch
