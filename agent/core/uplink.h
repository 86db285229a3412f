// The agent's connection to the coordinator: direct where the network allows, else through the SSH channel.
//
// Uplink also decides when the coordinator is gone. A closed channel alone is no proof, since SSH connections drop and
// sshd restarts. An agent that has only the tunnel therefore waits for the whole lease.
#pragma once

#include <memory>

#include "common/base/event_loop.h"
#include "common/base/stream.h"
#include "common/wire/link.h"
#include "common/wire/messages.h"
#include "common/wire/transport.h"

namespace rankwatch {

class Uplink {
 public:
  struct Handlers {
    std::function<void(const Order&)> on_order;
    Callback on_credit;
    std::function<void(bool dead)> on_abandoned;  // the coordinator is dead, or else silent for the whole lease
  };

  Uplink(EventLoop& loop, const Bootstrap& bootstrap, Handlers handlers);

  void send(std::string encoded_reply) { link_.send(std::move(encoded_reply)); }
  [[nodiscard]] bool has_credit() const { return link_.has_credit(); }

  // Sends NodeLost to a coordinator that is silent, in case it comes back.
  void report_lost(const std::string& why);
  // Call it just before the agent exits. A silent coordinator completes no new TCP handshake of ZeroMQ's, so that
  // NodeLost may never have left. This repeats it on the SSH channel, where it outlasts the agent.
  void close();

 private:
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
  const Bootstrap& bootstrap_;
  Handlers handlers_;
  Link link_;
  std::optional<Dealer> dealer_;
  Strings untried_;
  std::string address_;  // of the coordinator, if it can be reached directly
  std::optional<Splice> tunnel_;
  UniqueFd rejoin_socket_;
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
  Subscription accepting_;
  Subscription ticks_;
};

}  // namespace rankwatch
