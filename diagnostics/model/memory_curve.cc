#include "diagnostics/model/memory_curve.h"

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostPoints = 6;

}  // namespace

void MemoryCurves::add(Millis time, const Counters& sample) {
  for (const auto& rank : sample.ranks) {
    if (rank.memory_mib == 0) continue;
    auto& curve = curves_[rank.rank];
    curve.push_back({time, rank.memory_mib});
    if (curve.size() <= kMostPoints) continue;
    // The first and last stay; of the others, the one whose neighbours are closest goes.
    const auto gap = [&](auto point) { return (point + 1)->time - (point - 1)->time; };
    auto closest = curve.begin() + 1;
    for (auto point = closest; point + 1 != curve.end(); ++point) closest = gap(point) < gap(closest) ? point : closest;
    curve.erase(closest);
  }
}

std::string MemoryCurves::describe(Rank rank) const {
  if (!curves_.contains(rank)) return {};
  Strings points;
  for (const auto& point : curves_.at(rank))
    points.push_back(strf("{} MiB at {}", point.mib, format_duration(point.time)));
  return "its memory: " + join(points, ", ");
}

}  // namespace rankwatch
