// Exactly-once, in-order delivery between two peers over a transport that keeps order but loses packets when it
// reconnects, as ZeroMQ does. Both ends run the same Link.
//
// Every packet says how many messages its sender has sent and acknowledges. A receiver that finds itself behind asks
// for the rest again. The request names the sender's round, so one loss causes one resend however often it is noticed.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace rankwatch {

class Link {
 public:
  using Transmit = std::function<void(std::string_view packet)>;

  explicit Link(Transmit transmit) : transmit_{std::move(transmit)} {}

  void send(std::string message);

  // The message in this packet, if it is the next one. Throws Error if it is no packet of ours.
  std::optional<std::string> receive(std::string_view packet);
  // Like receive, but the peer keeps the message until `acknowledge` is called for it, with its size and in order.
  std::optional<std::string> receive_unacknowledged(std::string_view packet);
  void acknowledge(std::size_t size);

  // A packet without a message: a sign of life that also brings losses to light.
  void beat();
  // A beat that the peer answers at once.
  void ping();

  // For a new peer, whose Link is new. It gets every message that the old one has not acknowledged.
  void restart();

  // Whether the peer should be sent bulk data now: it is not far behind, and has not asked for a pause.
  [[nodiscard]] bool has_credit() const { return unacknowledged_bytes_ < kWindow && !paused_by_peer_; }
  void pause_peer(bool pause) { pause_peer_ = pause; }

  [[nodiscard]] std::size_t unacknowledged_bytes() const { return unacknowledged_bytes_; }
  [[nodiscard]] bool all_acknowledged() const { return unacknowledged_.empty(); }

 private:
  static constexpr std::size_t kWindow = 2 << 20;

  void transmit(std::uint64_t sent, std::string_view message, std::uint64_t resend_round = 0,
                bool wants_answer = false);

  Transmit transmit_;
  std::deque<std::string> unacknowledged_;
  std::size_t unacknowledged_bytes_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t settled_ = 0;  // the received messages that we have acknowledged
  std::size_t bytes_since_answer_ = 0;
  std::uint64_t round_ = 1;
  bool pause_peer_ = false;
  bool paused_by_peer_ = false;
};

}  // namespace rankwatch
