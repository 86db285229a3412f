#include "launcher/watch/profiler.h"

#include <algorithm>

#include "diagnostics/model/stacks/profile_summary.h"

namespace rankwatch {
namespace {

constexpr Millis kShortestGap = 1s;
constexpr Millis kLongestGap = 2min;

}  // namespace

void PaceWatch::tick() {
  const auto& evidence = journal_.evidence();
  const auto& policy = evidence.manifest.policy;
  const auto now = journal_.now();
  // Ranks in different roles are not expected to keep one pace.
  if (evidence.frozen || !evidence.manifest.roles.empty() || evidence.world_size() < 2 ||
      std::ssize(evidence.running) < evidence.world_size() || !evidence.silent.empty() || !awaited_.empty())
    return;
  const auto& motion = evidence.motion;
  const auto patience =
      motion.last_traffic() == motion.last_moved() ? 3 * sample_interval(policy) / 2 : 2 * glance_interval(policy);
  const bool moves = motion.last_moved() > evidence.launched_at && now - motion.last_moved() <= patience;
  if (!moves || now - ended_at_ < std::clamp<Millis>((now - evidence.launched_at) / 16, kShortestGap, kLongestGap))
    return;
  awaited_ = fleet_.unfinished();
  round_ = {};
  fleet_.send_to_all(TakeBurst{});
}

void PaceWatch::on(Node node, const Bursts& bursts) {
  const auto& evidence = journal_.evidence();
  for (const auto& rank : bursts.ranks) {
    round_.ranks.push_back(pace_of(rank.rank, rank.burst.value_or(Burst{})));
    for (const auto connection : rank.burst.value_or(Burst{}).backlogged) {
      for (const Node other : evidence.nodes_of(evidence.motion.holders_of(connection))) {
        if (other != node) round_.backlogs.push_back({.from = node, .to = other});
      }
    }
  }
  if (awaited_.erase(node) == 0 || !awaited_.empty()) return;
  ended_at_ = journal_.now();
  // A round that ends in a pause says nothing of the pace.
  const bool has_paused =
      ended_at_ - evidence.motion.last_traffic() > 3 * sample_interval(evidence.manifest.policy) / 2;
  round_.bytes_per_second = has_paused ? 0 : evidence.motion.bytes_per_second();
  journal_.record(std::nullopt, round_);
}

}  // namespace rankwatch
