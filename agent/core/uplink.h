// The agent's connection to the coordinator: direct where the network allows, else through the SSH channel.
//
// Uplink also decides when the coordinator is gone. A closed channel alone is no proof, since SSH connections drop and
// sshd restarts. An agent that has only the tunnel therefore waits for the whole lease.
//
// An agent obeys one coordinator at a time. It changes to one of a later term only if its own has fallen silent, and
// then never goes back.
#pragma once

#include <memory>

#include "agent/core/idle_connection.h"
#include "agent/core/rejoin_listener.h"
#include "agent/core/reply_channel.h"
#include "common/base/event_loop.h"
#include "common/base/stream.h"
#include "common/wire/link.h"
#include "common/wire/messages.h"
#include "common/wire/transport.h"

namespace rankwatch {

class Uplink final : public ReplyChannel {
 public:
  struct Handlers {
    std::function<void(const Order&)> on_order;
    Callback on_credit;
    std::function<void(bool dead)> on_abandoned;  // the coordinator is dead, or else silent for the whole lease
    Callback on_unheard;                          // at each beat while `is_unheard`
    Callback on_takeover;                         // what is sent from now on goes to a new coordinator
  };

  Uplink(EventLoop& loop, const Bootstrap& bootstrap, Handlers handlers);

  void send(std::string encoded_reply) override { link_.send(std::move(encoded_reply)); }
  [[nodiscard]] bool has_credit() const override { return link_.has_credit(); }
  [[nodiscard]] std::size_t backlog() const override { return link_.unacknowledged_bytes(); }
  [[nodiscard]] Millis silence() const { return monotonic_now() - heard_at_; }

  // From now on only a silence of this length abandons the job, and another coordinator may take it over.
  void outlive_coordinator(Millis lease);
  void set_lease(Millis lease) { bootstrap_.lease = lease; }
  [[nodiscard]] bool is_unheard() const override;

  // Sends NodeLost to a coordinator that is silent, in case it comes back.
  void report_lost(const std::string& why);
  // Call it just before the agent exits. A silent coordinator completes no new TCP handshake of ZeroMQ's, so that
  // NodeLost may never have left. This repeats it on the SSH channel, where it outlasts the agent.
  void close();

 private:
  void connect(UniqueFd input, UniqueFd output);
  void on_offer(const Bootstrap& offer, UniqueFd socket);
  void change_to(const Bootstrap& offer, const UniqueFd& socket);
  void make_dealer();
  void dial(const std::string& endpoint);
  void try_next_address();
  void tunnel_through(int input, int output);
  void on_packet(std::string_view packet);
  void on_channel_closed();
  void see_if_dead();
  void discount_own_pause(Millis now);
  void tick();
  void abandon(bool dead);

  EventLoop& loop_;
  Bootstrap bootstrap_;  // from the coordinator that it obeys now
  Handlers handlers_;
  Link link_;
  std::optional<Dealer> dealer_;
  Strings untried_;
  std::string address_;  // of the coordinator, if it can be reached directly
  std::optional<Splice> tunnel_;
  RejoinListener listener_;
  IdleConnection idle_{loop_};
  UniqueFd channel_input_;
  UniqueFd channel_output_;
  bool outlives_ = false;
  bool ever_heard_ = false;
  bool has_outlasted_lease_ = false;
  Millis heard_at_ = monotonic_now();
  Millis ticked_at_ = monotonic_now();
  Millis dialled_at_{};
  std::string lost_because_;
  std::optional<Millis> channel_closed_at_;
  Subscription channel_;
  Subscription connect_probe_;
  Subscription awaiting_answer_;
  Subscription attempt_;
  Subscription deciding_;
  Subscription ticks_;
};

}  // namespace rankwatch
