#include "diagnostics/model/memory_curve.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostPoints = 6;

}  // namespace

void MemoryCurves::add(Millis time, const Counters& counters) {
  for (const auto& rank : counters.ranks) {
    if (rank.memory_mib == 0) continue;
    auto& curve = curves_[rank.rank];
    curve.push_back({time, rank.memory_mib});
    if (curve.size() <= kMostPoints) continue;
    // The first and the last point stay. Of the others, the one whose neighbours are closest together goes.
    const auto gap = [&](auto point) { return (point + 1)->time - (point - 1)->time; };
    auto closest = curve.begin() + 1;
    for (auto point = closest; point + 1 != curve.end(); ++point) closest = gap(point) < gap(closest) ? point : closest;
    curve.erase(closest);
  }
}

}  // namespace rankwatch
