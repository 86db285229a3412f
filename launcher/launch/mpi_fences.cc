#include "launcher/launch/mpi_fences.h"

namespace rankwatch {

void MpiFences::on(Node node, const Gather& share) {
  auto& shares = shares_[share.key];
  shares[node].push_back(share.bytes);
  const auto awaited = share.ranks.empty() ? model_.manifest.nodes.size()
                                           : model_.layout.nodes_of({share.ranks.begin(), share.ranks.end()}).size();
  if (shares.size() < awaited) return;
  Gathered whole{.key = share.key};
  for (const auto& [giver, given] : shares) whole.bytes += given.front();
  for (auto& [giver, given] : shares) {
    fleet_.send(giver, whole);
    given.pop_front();
  }
  std::erase_if(shares, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace rankwatch
