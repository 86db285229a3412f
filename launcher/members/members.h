// The run's agents, as the parts that watch the job see them, whoever has started them.
#pragma once

#include <set>

#include "common/wire/messages.h"

namespace rankwatch {

class Members {
 public:
  virtual ~Members() = default;

  virtual void send(Node node, const Order& order) = 0;
  virtual void send_to_all(const Order& order) = 0;

  // Those whose agent has answered, is not silent, and may still have processes.
  [[nodiscard]] virtual std::vector<Node> responsive() const = 0;
  // Those whose ranks may still be running.
  [[nodiscard]] virtual std::set<Node> unfinished() const = 0;
};

}  // namespace rankwatch
