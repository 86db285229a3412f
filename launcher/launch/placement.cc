#include "launcher/launch/placement.h"

#include <algorithm>

namespace rankwatch {

Placement::Placement(const Job& job, const std::map<Node, Ready>& nodes)
    : ranks_on(nodes.size()), role_sizes(job.roles.size()), role_nodes(job.roles.size()) {
  for (const auto& block : job.blocks) {
    const auto& ready = nodes.at(block.node);
    for (int left = block.count.value_or(ready.gpus > 0          ? ready.gpus
                                         : job.counts_processors ? std::max(ready.processors, 1)
                                                                 : 1);
         left > 0; --left) {
      auto& neighbours = ranks_on[block.node];
      seats.push_back({&block, static_cast<int>(neighbours.size()), role_sizes[block.role]++,
                       role_nodes[block.role][block.node]++});
      neighbours.push_back(static_cast<Rank>(node_of_rank.size()));
      node_of_rank.push_back(block.node);
    }
  }
}

Launched Placement::launched() const {
  Launched launch{.imports_output = true};
  for (const auto& ranks : ranks_on) launch.ranks_per_node.push_back(static_cast<int>(ranks.size()));
  if (!std::is_sorted(node_of_rank.begin(), node_of_rank.end())) launch.node_of_rank = node_of_rank;
  for (std::size_t rank = 0; role_sizes.size() > 1 && rank < seats.size(); ++rank)
    launch.role_of_rank.push_back(seats[rank].block->role);
  return launch;
}

}  // namespace rankwatch
