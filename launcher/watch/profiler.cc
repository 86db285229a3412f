#include "launcher/watch/profiler.h"

#include <algorithm>

#include "diagnostics/model/stacks/profile_summary.h"

namespace rankwatch {
namespace {

constexpr Millis kShortestGap = 1s;
constexpr Millis kLongestGap = 2min;
constexpr Millis kLongestGapBeforeSteps =
    15s;  // in the first hour; only a profile finds the steps of a job without collectives
constexpr int kMostRanksWithoutCalls = 16;

// Most readings of the GPUs are not stored, so a profile carries what a replay needs of them.
std::optional<GpuPace> pace_of_gpu(const JobModel& model, Rank rank) {
  const Node node = model.layout.node_of(rank);
  const auto gpus = model.devices.gpus_on(node, nullptr).state.gpus;
  for (int index = 0; index < std::ssize(gpus); ++index) {
    const auto& gpu = gpus[index];
    if (users_of(model.layout, node, gpu).contains(rank))
      return GpuPace{index,
                     gpu.name,
                     gpu.utilization_percent,
                     gpu.clock_mhz,
                     gpu.power_watts,
                     gpu.power_limit_watts,
                     gpu.temperature_celsius,
                     gpu.throttled,
                     gpu.clock_reasons};
  }
  return std::nullopt;
}

}  // namespace

void Profiler::tick() {
  const auto& model = journal_.model();
  const auto& policy = model.manifest.policy;
  const auto now = journal_.now();
  // A copy of `watch` may leave without an answer.
  const auto present = awaited_.empty() ? std::set<Node>{} : fleet_.unfinished();
  if (!std::includes(present.begin(), present.end(), awaited_.begin(), awaited_.end()) || now - asked_at_ > kLongestGap)
    awaited_.clear();
  if (model.run.is_over() || model.layout.world_size() == 0 ||
      std::ssize(model.run.running) < model.layout.world_size() || !model.run.silent.empty() || !awaited_.empty())
    return;
  const auto& timelines = model.timelines;
  const auto timeout =
      timelines.last_traffic() == timelines.last_moved() ? 3 * sample_interval(policy) / 2 : 2 * poll_interval(policy);
  const bool moves = timelines.last_moved() > launch_time(model.run) && now - timelines.last_moved() <= timeout;
  // A job that stands still may be writing a checkpoint, or be one whose work shows only in a profile.
  const bool may_train = model.steps.empty() ? model.layout.world_size() <= kMostRanksWithoutCalls
                                             : now - model.steps.latest() < policy.hang_timeout + kLongestGap;
  const auto age = now - (model.steps.empty() ? launch_time(model.run) : model.steps.began_at());
  const auto gap = std::clamp<Millis>(age / 16, kShortestGap,
                                      model.steps.empty() && age < 1h ? kLongestGapBeforeSteps : kLongestGap);
  if ((!moves && !may_train) || now - std::max(ended_at_, launch_time(model.run)) < gap) return;
  awaited_ = fleet_.unfinished();
  asked_at_ = now;
  // Ranks in different roles are not expected to keep one pace.
  round_ = {.is_off_pace = !moves || !model.manifest.roles.empty() || model.layout.world_size() < 2};
  tabler_.emplace(round_.stacks);
  fleet_.send_to_all(TakeProfile{wall_clock_now(), model.program_access()});
}

void Profiler::on(Node node, const Profiles& profiles) {
  const auto& model = journal_.model();
  if (!tabler_) return;
  for (const auto& rank : profiles.ranks) {
    auto profile = rank.profile;
    if (profile) profile->gpu = pace_of_gpu(model, rank.rank);
    tabler_->add({.rank = rank.rank, .profile = profile});
    const auto own = rank.profile.value_or(Profile{});
    // The first release would take a round of a job that stands still for one of a straggler.
    if (!round_.is_off_pace) round_.ranks.push_back(summary_of(rank.rank, own));
    round_.is_off_pace |= std::ssize(own.slots) < kProfileSlots;
    for (const auto connection : own.backlogged) {
      const auto rate = std::find_if(own.rates.begin(), own.rates.end(),
                                     [&](const SendingRate& one) { return one.connection == connection; });
      for (const Node other : model.layout.nodes_of(model.timelines.holders_of(connection))) {
        if (other != node)
          round_.backlogs.push_back({node, other, rate != own.rates.end() ? rate->bytes_per_second : 0});
      }
    }
  }
  if (awaited_.erase(node) == 0 || !awaited_.empty()) return;
  ended_at_ = journal_.now();
  // A round that ends in a pause says nothing of the pace.
  const bool has_paused = ended_at_ - model.timelines.last_traffic() > 3 * sample_interval(model.manifest.policy) / 2;
  round_.bytes_per_second = has_paused ? 0 : model.timelines.bytes_per_second();
  tabler_.reset();
  journal_.record(std::nullopt, std::exchange(round_, {}));
}

}  // namespace rankwatch
