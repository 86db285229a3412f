// The orders that put a job's limits in force.
#pragma once

#include "launcher/members/fleet.h"

namespace rankwatch {

class ShapeOrders {
 public:
  ShapeOrders(const Job& job, const std::map<Node, Ready>& nodes, int control_port);

  [[nodiscard]] Shape at(Millis time, Node node) const;

 private:
  const Job& job_;
  std::vector<Strings> addresses_;
  std::vector<int> spared_ports_;
};

}  // namespace rankwatch
