#include "common/wire/link.h"

#include <cstring>
#include <utility>

#include "common/base/compression.h"
#include "common/base/error.h"

namespace rankwatch {
namespace {

struct Header {
  std::uint64_t sent;  // counting this packet's message
  std::uint64_t received;
  std::uint64_t round;
  std::uint64_t resend_round;  // not 0: that round of yours lost something
  std::uint32_t pause;
  std::uint32_t wants_answer;
};

}  // namespace

void Link::send(std::string message) {
  unacknowledged_bytes_ += message.size();
  unacknowledged_.push_back(std::move(message));
  transmit(acknowledged_ + unacknowledged_.size(), unacknowledged_.back());
}

void Link::beat() { transmit(acknowledged_ + unacknowledged_.size(), {}); }

void Link::ping() { transmit(acknowledged_ + unacknowledged_.size(), {}, 0, true); }

void Link::restart() {
  acknowledged_ = received_ = settled_ = 0;
  round_ = 1;
  paused_by_peer_ = false;
}

std::optional<std::string> Link::receive(std::string_view packet) {
  auto message = receive_unacknowledged(packet);
  if (message) acknowledge(message->size());
  return message;
}

void Link::acknowledge(std::size_t size) {
  ++settled_;
  bytes_since_answer_ += size;
  if (bytes_since_answer_ >= kWindow / 8) beat();
}

std::optional<std::string> Link::receive_unacknowledged(std::string_view packet) {
  Header header{};
  if (packet.size() < sizeof header) throw Error{"a packet is too short"};
  std::memcpy(&header, packet.data(), sizeof header);
  const auto message = packet.substr(sizeof header);

  paused_by_peer_ = header.pause != 0;
  if (header.wants_answer != 0) beat();
  for (; acknowledged_ < header.received && !unacknowledged_.empty(); ++acknowledged_) {
    unacknowledged_bytes_ -= unacknowledged_.front().size();
    unacknowledged_.pop_front();
  }
  if (header.resend_round == round_) {
    ++round_;
    auto sent = acknowledged_;
    for (const auto& again : unacknowledged_) transmit(++sent, again);
  }

  if (!message.empty() && header.sent == received_ + 1) {
    auto plain = expanded(message);
    ++received_;
    return plain;
  }
  // A request is itself a packet that may show a loss. It is not answered with another, or two ends that are both
  // behind could answer each other forever; the next beat finds that loss.
  if (header.sent > received_ && header.resend_round == 0) {
    transmit(acknowledged_ + unacknowledged_.size(), {}, header.round);
  }
  return std::nullopt;
}

void Link::transmit(std::uint64_t sent, std::string_view message, std::uint64_t resend_round, bool wants_answer) {
  const Header header{.sent = sent,
                      .received = settled_,
                      .round = round_,
                      .resend_round = resend_round,
                      .pause = pause_peer_ ? 1U : 0U,
                      .wants_answer = wants_answer ? 1U : 0U};
  bytes_since_answer_ = 0;
  std::string packet{reinterpret_cast<const char*>(&header), sizeof header};
  if (!message.empty()) append_compressed(packet, message);
  transmit_(packet);
}

}  // namespace rankwatch
