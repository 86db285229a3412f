// A limit on one direction of a node's traffic, and rates as tc writes them.
#pragma once

#include "common/base/duration.h"
#include "common/base/fields.h"
#include "common/base/text.h"

namespace rankwatch {

struct Limit {
  bool inbound = false;
  std::string peer;                   // empty: all the job's other hosts together
  std::uint64_t bits_per_second = 0;  // 0: any
  Millis delay{};
  Millis jitter{};
  int loss_per_million = 0;
  Strings addresses;  // of the other ends
  RANKWATCH_FIELDS(inbound, peer, bits_per_second, delay, jitter, loss_per_million, addresses)

  [[nodiscard]] bool needs_netem() const { return delay > 0ms || loss_per_million > 0; }
  // "200mbit delay 5ms"
  [[nodiscard]] std::string setting() const;
};

// A limit as the kernel shows it.
struct LimitInForce {
  bool inbound = false;
  Strings addresses;
  std::string setting;
  std::uint64_t bytes = 0;
  std::uint64_t drops = 0;
  std::string owner;
  bool abandoned = false;  // its run is dead
  RANKWATCH_FIELDS(inbound, addresses, setting, bytes, drops, owner, abandoned)
};

// "200mbit", "1.5Gbit", "10mbps" (which is bytes), or "none" for 0. Throws Error.
std::uint64_t parse_rate(std::string_view text);
std::string format_rate(std::uint64_t bits_per_second);

}  // namespace rankwatch
