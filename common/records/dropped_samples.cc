#include "common/records/dropped_samples.h"

namespace rankwatch {

void DroppedSamples::drop(const Counters& sample) {
  for (const auto& rank : sample.ranks) {
    if (rank.opened.empty() && rank.closed.empty()) continue;
    auto& [opened, closed] = changes_[rank.rank];
    for (const auto connection : rank.opened) {
      if (closed.erase(connection) == 0) opened.insert(connection);
    }
    for (const auto connection : rank.closed) {
      if (opened.erase(connection) == 0) closed.insert(connection);
    }
  }
}

// A reader applies a sample's opened connections before its closed ones.
void DroppedSamples::complete(Counters& sample) {
  for (auto& rank : sample.ranks) {
    auto entry = changes_.extract(rank.rank);
    if (!entry) continue;
    auto& [opened, closed] = entry.mapped();
    for (const auto connection : rank.opened) closed.erase(connection);
    rank.opened.insert(rank.opened.end(), opened.begin(), opened.end());
    rank.closed.insert(rank.closed.end(), closed.begin(), closed.end());
  }
}

}  // namespace rankwatch
