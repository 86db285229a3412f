#include "agent/core/uplink.h"

#include <algorithm>
#include <thread>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Millis kBeat = 500ms;
constexpr Millis kPingDeadline = 250ms;
constexpr Millis kConnectDeadline = 1500ms;
constexpr Millis kHandshakeDeadline = 5s;
constexpr Millis kRedialAfter = 3s;  // TCP would back off for minutes after an outage
constexpr Millis kUnheardAfter = 2s;
constexpr Millis kDecisionTimeout = 5s;

void refuse(const UniqueFd& socket, std::string_view why) {
  static_cast<void>(write_all(socket.get(), notice_line(strf("{}{}", kRefusedNotice, why))));
}

}  // namespace

Uplink::Uplink(EventLoop& loop, const Bootstrap& bootstrap, Handlers handlers)
    : loop_{loop},
      bootstrap_{bootstrap},
      handlers_{std::move(handlers)},
      link_{[this](std::string_view packet) {
        if (dealer_) dealer_->send(packet);
      }},
      listener_{loop, bootstrap,
                [this](const Bootstrap& offer, UniqueFd socket) { on_offer(offer, std::move(socket)); }},
      ticks_{loop.every(kBeat, [this] { tick(); })} {
  connect(duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO));
}

void Uplink::connect(UniqueFd input, UniqueFd output) {
  channel_input_ = std::move(input);
  channel_output_ = std::move(output);
  channel_closed_at_.reset();
  channel_ = read_stream(loop_, channel_input_.get(), [this](std::string_view bytes) {
    if (bytes.empty()) on_channel_closed();
  });
  untried_ = bootstrap_.addresses;
  bootstrap_.local_endpoint.empty() ? try_next_address() : dial(bootstrap_.local_endpoint);
}

void Uplink::outlive_coordinator(Millis lease) {
  outlives_ = true;
  bootstrap_.lease = lease;
}

bool Uplink::is_unheard() const { return outlives_ && silence() >= kUnheardAfter; }

void Uplink::on_offer(const Bootstrap& offer, UniqueFd socket) {
  if (offer.coordinator_key == bootstrap_.coordinator_key) return tunnel_through(socket.get(), socket.get());
  if (offer.term <= bootstrap_.term) return refuse(socket, "another coordinator has taken the job over");
  const auto decide = [this, offer, session = std::make_shared<UniqueFd>(std::move(socket)),
                       deadline = monotonic_now() + kDecisionTimeout] {
    if (silence() >= kUnheardAfter) {
      change_to(offer, *session);
    } else if (monotonic_now() >= deadline) {
      refuse(*session, "the job's coordinator still answers its nodes");
    } else {
      return;
    }
    deciding_.reset();
  };
  deciding_ = loop_.every(50ms, decide);
}

void Uplink::change_to(const Bootstrap& offer, const UniqueFd& socket) {
  if (!ticks_) return;
  if (!outlives_) return abandon(true);  // it has no ranks yet
  const auto lease = bootstrap_.lease;
  bootstrap_ = offer;
  bootstrap_.lease = lease;
  heard_at_ = monotonic_now();
  address_.clear();
  for (auto* pending : {&attempt_, &connect_probe_, &awaiting_answer_}) pending->reset();
  tunnel_.reset();
  dealer_.reset();
  link_.restart();
  handlers_.on_takeover();
  connect(duplicate(socket.get()), duplicate(socket.get()));
}

void Uplink::make_dealer() {
  tunnel_.reset();
  dealer_.emplace(loop_, strf("node-{}", bootstrap_.node), KeyPair{bootstrap_.public_key, bootstrap_.secret_key},
                  bootstrap_.coordinator_key, [this](std::string_view packet) { on_packet(packet); });
  dialled_at_ = monotonic_now();
}

void Uplink::dial(const std::string& endpoint) {
  make_dealer();
  dealer_->connect(endpoint);
  link_.beat();
}

void Uplink::try_next_address() {
  address_.clear();
  if (untried_.empty()) {
    tunnel_through(channel_input_.get(), channel_output_.get());
    return;
  }
  const auto address = untried_.front();
  untried_.erase(untried_.begin());
  connect_probe_ = probe_connect(loop_, address, bootstrap_.port, kConnectDeadline, [this, address](int error) {
    if (error == 0) {
      address_ = address;
      idle_.keep_open(address, bootstrap_.port);
      dial(tcp_endpoint(address, bootstrap_.port));
    }
    attempt_ = loop_.after(error == 0 ? kHandshakeDeadline : 0ms, [this] { try_next_address(); });
  });
}

void Uplink::tunnel_through(int input, int output) {
  channel_.reset();
  channel_closed_at_.reset();
  attempt_.reset();
  connect_probe_.reset();
  make_dealer();
  const auto name = "@rankwatch-" + random_hex(16);
  dealer_->bind("ipc://" + name);
  const auto socket = connect_unix(name);
  if (!socket) throw os_error("cannot open the tunnel");
  static_cast<void>(write_all(output, notice_line(kTunnelNotice)));  // a closed channel shows on its input
  tunnel_.emplace(
      loop_, input, output, socket.get(), [this] { on_channel_closed(); }, nullptr);
  // A bound socket drops what is sent before its peer has connected.
  attempt_ = loop_.every(20ms, [this] { link_.beat(); });
}

void Uplink::on_packet(std::string_view packet) {
  ever_heard_ = true;
  heard_at_ = monotonic_now();
  attempt_.reset();
  if (const auto message = link_.receive(packet)) handlers_.on_order(decode_order(*message));
  if (link_.has_credit()) handlers_.on_credit();
}

void Uplink::on_channel_closed() {
  channel_closed_at_ = monotonic_now();
  if (outlives_) return;
  if (!ever_heard_ || !bootstrap_.local_endpoint.empty()) return abandon(true);
  if (address_.empty() || !ticks_) return;
  link_.ping();
  awaiting_answer_ = loop_.after(kPingDeadline, [this, asked_at = *channel_closed_at_] {
    if (heard_at_ < asked_at) see_if_dead();
  });
}

// A firewall can refuse a connection and reset the SSH channel too. So a refusal proves that the coordinator has died
// only when it is silent as well, and the idle connection has been closed.
void Uplink::see_if_dead() {
  connect_probe_ = probe_connect(loop_, address_, bootstrap_.port, kBeat, [this](int error) {
    if (error == ECONNREFUSED && idle_.was_closed_by_peer() && !outlives_) abandon(true);
  });
}

// While this process does not run, as under `scontrol suspend`, it can hear nothing. That time is not the
// coordinator's silence. A tick that is late by less than one beat is ordinary scheduling.
void Uplink::discount_own_pause(Millis now) {
  const auto pause = std::max(now - ticked_at_ - 2 * kBeat, 0ms);
  ticked_at_ = now;
  heard_at_ = std::min(now, heard_at_ + pause);
}

void Uplink::tick() {
  link_.beat();
  const auto now = monotonic_now();
  discount_own_pause(now);
  if (now - heard_at_ > std::max(bootstrap_.lease, ever_heard_ ? 0ms : 60s)) {
    abandon(false);
  } else if (!address_.empty() && ever_heard_ && now - heard_at_ > kBeat * 3 / 2) {
    if (channel_closed_at_ && !outlives_) see_if_dead();
    const bool in_tunnel = tunnel_ && !channel_closed_at_;
    if (!in_tunnel && now - std::max(heard_at_, dialled_at_) > kRedialAfter)
      dial(tcp_endpoint(address_, bootstrap_.port));
  } else if (!address_.empty() && ever_heard_) {
    if (!outlives_) idle_.keep_open(address_, bootstrap_.port);
  } else if (is_unheard() && !bootstrap_.local_endpoint.empty() && now - dialled_at_ > 1h) {
    dial(bootstrap_.local_endpoint);  // the old socket has queued every beat
  }
  if (is_unheard()) handlers_.on_unheard();
}

void Uplink::report_lost(const std::string& why) {
  lost_because_ = why;
  send(encode(Reply{Observed{NodeLost{why}}}));
}

void Uplink::close() {
  // ZeroMQ's thread needs a moment to put the last messages where a paused coordinator will find them.
  if (has_outlasted_lease_) std::this_thread::sleep_for(kBeat);
  if (lost_because_.empty() || !bootstrap_.local_endpoint.empty() || link_.all_acknowledged()) return;
  static_cast<void>(write_all(STDERR_FILENO, notice_line(strf("{}{}", kLostNotice, lost_because_))));
}

void Uplink::abandon(bool dead) {
  ticks_.reset();
  has_outlasted_lease_ = !dead;
  handlers_.on_abandoned(dead);
}

}  // namespace rankwatch
