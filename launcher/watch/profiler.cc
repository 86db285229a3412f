#include "launcher/watch/profiler.h"

#include <algorithm>

#include "diagnostics/model/stacks/profile_summary.h"

namespace rankwatch {
namespace {

constexpr Millis kShortestGap = 1s;
constexpr Millis kLongestGap = 2min;

}  // namespace

void Profiler::tick() {
  const auto& model = journal_.model();
  const auto& policy = model.manifest.policy;
  const auto now = journal_.now();
  // Ranks in different roles are not expected to keep one pace.
  if (model.frozen || !model.manifest.roles.empty() || model.world_size() < 2 ||
      std::ssize(model.running) < model.world_size() || !model.silent.empty() || !awaited_.empty())
    return;
  const auto& timelines = model.timelines;
  const auto timeout =
      timelines.last_traffic() == timelines.last_moved() ? 3 * sample_interval(policy) / 2 : 2 * poll_interval(policy);
  const bool moves = timelines.last_moved() > model.launched_at && now - timelines.last_moved() <= timeout;
  if (!moves || now - ended_at_ < std::clamp<Millis>((now - model.launched_at) / 16, kShortestGap, kLongestGap)) return;
  awaited_ = fleet_.unfinished();
  round_ = {};
  fleet_.send_to_all(TakeProfile{});
}

void Profiler::on(Node node, const Profiles& profiles) {
  const auto& model = journal_.model();
  for (const auto& rank : profiles.ranks) {
    round_.ranks.push_back(summary_of(rank.rank, rank.profile.value_or(Profile{})));
    for (const auto connection : rank.profile.value_or(Profile{}).backlogged) {
      for (const Node other : model.nodes_of(model.timelines.holders_of(connection))) {
        if (other != node) round_.backlogs.push_back({.from = node, .to = other});
      }
    }
  }
  if (awaited_.erase(node) == 0 || !awaited_.empty()) return;
  ended_at_ = journal_.now();
  // A round that ends in a pause says nothing of the pace.
  const bool has_paused = ended_at_ - model.timelines.last_traffic() > 3 * sample_interval(model.manifest.policy) / 2;
  round_.bytes_per_second = has_paused ? 0 : model.timelines.bytes_per_second();
  journal_.record(std::nullopt, round_);
}

}  // namespace rankwatch
