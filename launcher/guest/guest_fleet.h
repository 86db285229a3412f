// The copies of `watch` that have joined a coordinator. They come by themselves, at any time, and may come again. None
// is ever given up for its silence here.
#pragma once

#include "common/wire/link.h"
#include "launcher/guest/meeting_point.h"
#include "launcher/members/members.h"

namespace rankwatch {

// Where a copy's coordinator listens.
struct GuestAddress {
  GuestKeys keys;
  std::string local_endpoint;  // for the copy's own agent
  std::vector<int> ports;      // empty for a copy that is alone
  std::int64_t precedence = 0;
};

class GuestFleet final : public Members {
 public:
  // A copy's silence and return arrive as Observed replies, like the agent's own.
  using OnReply = std::function<void(Node, Reply)>;

  GuestFleet(EventLoop& loop, const GuestAddress& address, OnReply on_reply);

  void send(Node node, const Order& order) override;
  void send_to_all(const Order& order) override;
  [[nodiscard]] std::vector<Node> responsive() const override;
  [[nodiscard]] std::set<Node> unfinished() const override;

  // For a copy that had joined an earlier coordinator: it counts as silent unless it comes soon.
  void expect(Node node, Millis silence);
  // The copy has left or is leaving. It is no member until it joins again.
  void forget(Node node);
  void pause_output(bool pause);

  [[nodiscard]] bool is_listening() const { return is_listening_; }
  // Whether every copy that is not silent has got all that was sent to it. It asks those that have not.
  [[nodiscard]] bool has_delivered_all();

 private:
  struct Session {
    Link link;
    std::optional<Node> node;
    Millis heard_at{};
  };
  struct Member {
    std::string session;
    Millis heard_at{};
    bool is_silent = false;
  };

  void on_packet(const std::string& peer, std::string_view packet);
  void admit(const std::string& peer, Node node);
  void tick();

  OnReply on_reply_;
  CoordinatorTag tag_;
  Router router_;
  bool is_listening_ = false;
  std::map<std::string, Session> sessions_;
  std::map<Node, Member> members_;
  Millis ticked_at_ = monotonic_now();
  Subscription ticks_;
};

}  // namespace rankwatch
