// The connection of a copy of `watch` to a coordinator. While it has none, or a silent one, or one that is not the
// head, it asks at every place where one may be. It changes to one that answers if its own is silent or comes later in
// the order of precedence. Each change starts a new Link, and what the old one has not delivered is lost.
#pragma once

#include <set>

#include "agent/core/reply_channel.h"
#include "common/wire/guest.h"
#include "common/wire/link.h"

namespace rankwatch {

class GuestLink final : public ReplyChannel {
 public:
  struct Handlers {
    std::function<void(const Order&)> on_order;
    Callback on_credit;
    // What is sent from now on goes to another coordinator. `is_known` says that it has been this copy's before.
    std::function<void(bool is_known)> on_change;
  };

  GuestLink(EventLoop& loop, Handlers handlers);

  void follow(Leads leads);
  void set_successors(std::vector<Peer> copies) { successors_ = std::move(copies); }

  void send(std::string encoded_reply) override;
  [[nodiscard]] bool has_credit() const override { return session_ && session_->link.has_credit(); }
  [[nodiscard]] std::size_t backlog() const override { return session_ ? session_->link.unacknowledged_bytes() : 0; }
  [[nodiscard]] bool is_unheard() const override;

  // Since the start, if no coordinator has answered yet.
  [[nodiscard]] Millis silence() const { return monotonic_now() - heard_at_; }
  [[nodiscard]] std::optional<std::int64_t> precedence() const;
  [[nodiscard]] const std::vector<Peer>& successors() const { return successors_; }
  // The address from which this node reaches its coordinator; empty if that is this copy's own.
  [[nodiscard]] std::string own_address() const;

 private:
  struct Session {
    CoordinatorTag tag;
    Leads leads;  // with the one endpoint
    std::string name;
    Link link;
    std::optional<Dealer> dealer;
    Millis dialled_at{};
  };

  void tick();
  void ask_around();
  void on_answer(const std::string& endpoint, const CoordinatorTag& tag);
  void dial();
  void on_packet(std::string_view packet);

  EventLoop& loop_;
  Handlers handlers_;
  Leads leads_;
  std::vector<Peer> successors_;
  std::vector<Dealer> questions_;
  Millis asked_at_{};
  std::optional<Session> session_;
  std::set<std::uint64_t> known_;
  Millis heard_at_ = monotonic_now();
  Millis ticked_at_ = monotonic_now();
  Subscription ticks_;
};

}  // namespace rankwatch
