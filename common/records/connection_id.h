// The fingerprint of a TCP connection, by which its two ends are matched.
//
// Behind NAT the ends see different addresses, but most often the same ports. So the ports are kept apart, in the
// highest bits. The lowest bit is 0, except that RankCounters::opened has it set for the end with the higher port.
#pragma once

#include <algorithm>

#include "common/base/fingerprint.h"

namespace rankwatch {

constexpr Fingerprint kHigherEnd = 1;
constexpr unsigned kBitsBelowPorts = 20;

// `addresses` must be the same whichever end is named first.
constexpr Fingerprint connection_id(std::uint16_t port, std::uint16_t other_port, Fingerprint addresses) {
  const Fingerprint ports = Fingerprint{std::min(port, other_port)} << 16U | std::max(port, other_port);
  return ports << kBitsBelowPorts | (addresses % (1U << kBitsBelowPorts) & ~kHigherEnd);
}

constexpr Fingerprint ports_of(Fingerprint connection) { return connection >> kBitsBelowPorts; }

}  // namespace rankwatch
