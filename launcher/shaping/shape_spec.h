// What --shape asks for, and what that means for each node at each time.
#pragma once

#include "common/base/limit.h"
#include "common/records/manifest.h"

namespace rankwatch {

struct ShapeSpec {
  Limit limit;     // with addresses only for a peer that is not one of the job's hosts
  std::string on;  // empty: every host
  bool inbound = true;
  bool outbound = true;
  Millis at{};
  RANKWATCH_FIELDS(limit, on, inbound, outbound, at)

  [[nodiscard]] bool applies_to(const std::string& host) const {
    return (on.empty() || on == host) && limit.peer != host;
  }
};

// RATE[,on=HOST][,peer=HOST][,dir=in|out|both][,at=T][,delay=T][,jitter=T][,loss=P%]. Throws Error.
ShapeSpec parse_shape(std::string_view text);

// Checks the names against the job's hosts, and looks up the other peers. Throws Error.
void resolve_shapes(std::vector<ShapeSpec>& specs, const std::vector<Host>& hosts);

// The latest spec for a direction and peer holds. `addresses` are each node's.
std::vector<Limit> limits_at(Millis time, const std::vector<ShapeSpec>& specs, const std::vector<Host>& hosts,
                             const std::vector<Strings>& addresses, Node node);

}  // namespace rankwatch
