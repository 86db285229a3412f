// The job's ranks, once it is known how many GPUs each node has.
#pragma once

#include <map>
#include <vector>

#include "launcher/launch/job.h"

namespace rankwatch {

class Placement {
 public:
  struct Seat {
    const Block* block = nullptr;
    int local = 0;  // on its node
    int in_role = 0;
    int local_in_role = 0;
  };

  Placement(const Job& job, const std::map<Node, Ready>& nodes);

  // Without the master's address.
  [[nodiscard]] Launched launched() const;

  std::vector<Seat> seats;  // by rank
  std::vector<Node> node_of_rank;
  std::vector<std::vector<Rank>> ranks_on;  // by node
  std::vector<int> role_sizes;
  std::vector<std::map<Node, int>> role_nodes;  // by role: how many of its ranks each node has
};

}  // namespace rankwatch
