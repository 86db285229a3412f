#include "diagnostics/model/tcp_use.h"

namespace rankwatch {
namespace {

constexpr double kMuchData = 10e6;  // bytes a second
constexpr std::int64_t kFewestReadings = 8;

}  // namespace

void TcpUse::add(Node node, const Counters& counters, const Timelines& timelines, const JobLayout& layout) {
  const double enough = kMuchData * seconds_of(counters.interval);
  const auto is_elsewhere = [&](Rank rank) { return layout.has(rank) && layout.node_of(rank) != node; };
  bool calls_nccl = false;
  double bytes = 0;
  for (const auto& own : counters.ranks) {
    if (own.nccl_calls.value_or(0) == 0) continue;
    calls_nccl = true;
    for (const auto& traffic : own.traffic) {
      if (traffic.master_port || bytes > enough) continue;
      const auto holders = timelines.holders_of(traffic.connection);
      if (std::any_of(holders.begin(), holders.end(), is_elsewhere)) bytes += static_cast<double>(traffic.bytes);
    }
  }
  if (!calls_nccl) return;
  auto& readings = nodes_[node];
  ++readings.since_first_call;
  if (bytes > enough) ++readings.with_much_data;
}

bool TcpUse::is_steady_on(Node node) const {
  const auto found = nodes_.find(node);
  if (found == nodes_.end()) return false;
  const auto [all, with_much_data] = found->second;
  return with_much_data >= kFewestReadings && 2 * with_much_data > all;
}

}  // namespace rankwatch
