// The agent's limits on its node's bandwidth.
#pragma once

#include "common/wire/messages.h"
#include "netshape/plan.h"

namespace rankwatch {

class Shaping {
 public:
  explicit Shaping(const Bootstrap& bootstrap);

  // It blocks for as long as ip and tc take.
  Shaped obey(const Shape& order);
  // Takes away what was applied and not kept. Nothing if there was none.
  std::optional<Shaped> undo();

 private:
  Shaped apply(const Shape& order);

  Owner owner_;
  bool must_undo_ = false;
};

// For whoever outlives an agent.
void undo_limits_of(const Bootstrap& bootstrap);

}  // namespace rankwatch
