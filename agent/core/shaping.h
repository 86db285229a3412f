// The agent's limits on its node's bandwidth.
#pragma once

#include "common/wire/messages.h"
#include "netshape/plan.h"

namespace rankwatch {

class Shaping {
 public:
  explicit Shaping(const Bootstrap& bootstrap);

  // Blocks for as long as ip and tc take.
  Shaped obey(const Shape& order);
  // Removes the limits that were applied and not kept. Returns nothing if there were none. After a failure it can be
  // called again.
  std::optional<Shaped> undo();
  [[nodiscard]] bool must_undo() const { return must_undo_; }

 private:
  Shaped apply(const Shape& order);

  Owner owner_;
  bool must_undo_ = false;
};

// Removes the limits of an agent that has died. The keeper or a rejoining session calls this.
void undo_limits_of(const Bootstrap& bootstrap);

}  // namespace rankwatch
