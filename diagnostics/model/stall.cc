#include "diagnostics/model/stall.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/model/gpu_problems.h"
#include "diagnostics/model/nccl_ledger.h"
#include "diagnostics/model/wait_graph.h"
#include "diagnostics/rules/gpu_evidence.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {
namespace {

constexpr double kWorkingBytes = 16 * 1024;
constexpr double kComputingCores = 0.05;
constexpr int kBusyGpuPercent = 5;

// How sure it is that a rank waits for others.
enum class Tier { not_waiting, perhaps, probably, surely };

const Snapshot* snapshot_of_stall(const JobModel& model) {
  const auto* snapshot = model.last_snapshot(Occasion::stall);
  return snapshot != nullptr && snapshot->time >= model.timelines.last_moved() ? snapshot : nullptr;
}

class StallFinder {
 public:
  explicit StallFinder(const JobModel& model)
      : model_{model},
        policy_{model.manifest.policy},
        stall_{.since = model.timelines.last_moved(),
               .lasted = model.now - model.timelines.last_moved(),
               .limit = policy_.hang_timeout,
               .snapshot = snapshot_of_stall(model)},
        nccl_{model, stall_.snapshot} {}

  std::optional<Stall> find() {
    std::map<Tier, RankSet> tiers;
    for (const Rank rank : model_.running) {
      const auto& state = model_.timelines.of(rank);
      if (!state.polled || state.polled_at <= stall_.since || !state.rates_since(stall_.since)) return std::nullopt;
      (state.polled->unreadable ? stall_.unread : tiers[tier_of(rank)]).insert(rank);
    }
    set_idle_servers_aside(tiers);
    if (tiers.empty()) return std::nullopt;

    const auto& [lowest, lowest_ranks] = *tiers.begin();
    const Tier highest = tiers.rbegin()->first;
    for (const auto& [tier, ranks] : tiers) {
      if (tier > lowest || (tier == highest && tier >= Tier::probably))
        stall_.waiters.insert(ranks.begin(), ranks.end());
    }
    stall_.surely_waiting = highest == Tier::surely;
    if (lowest < highest && !stall_.surely_waiting && stall_.waiters.size() < lowest_ranks.size())
      stall_.waiters.clear();
    if (stall_.waiters.empty()) return without_waiters();

    RankSet others = lowest < highest ? lowest_ranks : stall_.unread;
    stall_.suspects = WaitGraph{model_, stall_.waiters, stall_.snapshot}.awaited_among(others);
    // A server that serves no one looks the same as a stuck one, so it is blamed only if no other rank can be.
    if (!std::all_of(stall_.suspects.begin(), stall_.suspects.end(), [&](Rank rank) { return model_.serves(rank); }))
      std::erase_if(stall_.suspects, [&](Rank rank) { return model_.serves(rank); });
    // Whoever else is at work may yet release the rest. Ranks that surely wait may spin, but do no work.
    others.insert(stall_.unread.begin(), stall_.unread.end());
    judge(others.empty() ? stall_.waiters : others);
    if (others.empty() && stall_.surely_waiting && stall_.activity == Activity::computing && !are_alike(stall_.waiters))
      stall_.activity = Activity::blocked;
    if (others.empty() && stall_.activity == Activity::computing && all_wait_in_nccl())
      stall_.activity = Activity::blocked;
    if (stall_.activity == Activity::computing) stall_.limit = policy_.busy_timeout;
    return stall_;
  }

 private:
  [[nodiscard]] const RankState& state_of_rank(Rank rank) const { return model_.timelines.of(rank).last_state(); }

  // Waiting is a server's job. It counts only once a rank that must finish waits too.
  void set_idle_servers_aside(std::map<Tier, RankSet>& tiers) const {
    for (auto tier = tiers.lower_bound(Tier::perhaps); tier != tiers.end(); ++tier) {
      if (!std::all_of(tier->second.begin(), tier->second.end(), [&](Rank rank) { return model_.serves(rank); }))
        return;
    }
    tiers.erase(tiers.lower_bound(Tier::perhaps), tiers.end());
  }

  [[nodiscard]] bool stays_in_place(Rank rank) const {
    const auto& state = model_.timelines.of(rank);
    return state.in_place_since < state.polled_at &&
           state.in_place_since <= model_.now - std::min(stall_.lasted, policy_.hang_timeout) / 2;
  }

  [[nodiscard]] bool are_alike(const RankSet& ranks) const {
    return std::all_of(ranks.begin(), ranks.end(),
                       [&](Rank rank) { return state_of_rank(rank).call == state_of_rank(*ranks.begin()).call; });
  }

  [[nodiscard]] bool spins_with_others(Rank rank) const {
    const auto spins_here = [&](Rank other) {
      const auto& polled = state_of_rank(other);
      return polled.shared_memory && !polled.sleep && !polled.own_frames.empty() &&
             polled.own_frames.front().function == state_of_rank(rank).own_frames.front().function;
    };
    return !state_of_rank(rank).own_frames.empty() && spins_here(rank) &&
           std::count_if(model_.running.begin(), model_.running.end(), spins_here) > 1;
  }

  [[nodiscard]] bool is_held_by_nccl(Rank rank) const { return nccl_.disagrees(rank) || nccl_.pending(rank); }

  // Their spinning is then no work. A GPU that draws power for it may be in a long kernel after all.
  [[nodiscard]] bool all_wait_in_nccl() const {
    const auto& ranks = stall_.waiters;
    if (std::any_of(ranks.begin(), ranks.end(), [&](Rank rank) { return is_held_by_nccl(rank); })) return true;
    return nccl_.common_call(ranks) && std::all_of(ranks.begin(), ranks.end(), [&](Rank rank) {
             return state_of_rank(rank).wait == Wait::device && !uses_gpu(rank, is_under_load);
           });
  }

  [[nodiscard]] Tier tier_of(Rank rank) const {
    const auto& polled = state_of_rank(rank);
    // On a GPU, ranks share memory and compute alike while all is well.
    const bool in_place = stays_in_place(rank);
    const bool may_poll = in_place && !model_.timelines.of(rank).has_cuda;
    if (model_.world_size() == 1 || polled.stopped) return Tier::not_waiting;
    if (in_place && (polled.sleep || polled.wait == Wait::device) && is_held_by_nccl(rank)) return Tier::surely;
    switch (polled.wait) {
      case Wait::collective:
      case Wait::point_to_point:
      case Wait::rendezvous:
      case Wait::local_peer:
        return Tier::surely;
      case Wait::socket:
        if (model_.timelines.peers_of(polled).empty()) return Tier::not_waiting;
        return polled.sleep && polled.sleep->on_listener ? Tier::probably : Tier::surely;
      case Wait::device:
      case Wait::indirect:
        return in_place ? Tier::probably : Tier::not_waiting;
      case Wait::polling:
        return may_poll ? Tier::probably : Tier::not_waiting;
      case Wait::napping:
        return may_poll ? Tier::perhaps : Tier::not_waiting;
      case Wait::none:
        break;
    }
    return may_poll && spins_with_others(rank) ? Tier::perhaps : Tier::not_waiting;
  }

  [[nodiscard]] bool uses_gpu(Rank rank, bool (*test)(const Gpu&)) const {
    const Node node = model_.node_of(rank);
    const auto gpus = model_.gpus_on(node, stall_.snapshot).state.gpus;
    return std::any_of(gpus.begin(), gpus.end(),
                       [&](const Gpu& gpu) { return test(gpu) && users_of(model_, node, gpu).contains(rank); });
  }

  // A rank that waits for a GPU which is gone will not be woken by it.
  [[nodiscard]] bool keeps_gpu_busy(Rank rank) const {
    if (state_of_rank(rank).wait == Wait::device) return !uses_gpu(rank, [](const Gpu& gpu) { return gpu.lost; });
    return uses_gpu(rank, [](const Gpu& gpu) { return gpu.utilization_percent >= kBusyGpuPercent; });
  }

  // Over the hang time-out, and over the last moments: a rank that has just woken is not to be ended.
  [[nodiscard]] Rates rates_of(Rank rank) const {
    const auto& state = model_.timelines.of(rank);
    const auto since = [&](Millis span) { return state.rates_since(std::max(stall_.since, model_.now - span)); };
    const auto lately = since(4 * sample_interval(policy_));
    // Without fresh counters nothing shows that it is idle.
    const auto whole = since(std::max(policy_.hang_timeout, 4 * sample_interval(policy_))).value_or(Rates{.cpu = 1});
    return {.cpu = std::max(whole.cpu, lately.value_or(whole).cpu),
            .io = std::max(whole.io, lately.value_or(whole).io)};
  }

  [[nodiscard]] Activity activity_of(Rank rank, const Rates& rates) const {
    const auto& polled = state_of_rank(rank);
    if (polled.stopped) return Activity::stopped;
    if (rates.io > kWorkingBytes) return Activity::working;
    const bool computes =
        (rates.cpu > kComputingCores && polled.wait != Wait::device) || polled.flushing || keeps_gpu_busy(rank);
    return computes ? Activity::computing : Activity::blocked;
  }

  void judge(const RankSet& ranks) {
    stall_.activity = Activity::stopped;
    for (const Rank rank : ranks) {
      const auto rates = rates_of(rank);
      const auto activity = activity_of(rank, rates);
      if (activity >= stall_.activity) stall_.rates = rates;
      stall_.activity = std::max(stall_.activity, activity);
    }
  }

  // With no one waiting, only stillness itself can tell: a quiet job of independent ranks may be healthy.
  std::optional<Stall> without_waiters() {
    if (!stall_.unread.empty()) return std::nullopt;
    judge(model_.running);
    auto workers = model_.running;
    std::erase_if(workers, [&](Rank rank) { return model_.serves(rank); });
    if (stall_.activity > Activity::blocked || workers.empty()) return std::nullopt;

    Millis in_place = stall_.since;
    Millis asleep = stall_.since;
    bool ends_by_itself = false;
    for (const Rank rank : workers) {
      const auto& state = model_.timelines.of(rank);
      const auto& polled = state_of_rank(rank);
      if (polled.stopped) continue;
      // Without local variables to compare, one pass of a loop looks like the next.
      const bool has_locals = !polled.own_frames.empty() && polled.own_frames.front().module.empty();
      in_place = std::max(in_place, has_locals ? state.in_place_since : state.asleep_since);
      asleep = std::max(asleep, state.asleep_since);
      ends_by_itself |=
          polled.next_timer && model_.now - state.asleep_since + *polled.next_timer < policy_.busy_timeout;
    }
    const bool is_still =
        !ends_by_itself && model_.now - asleep >= std::min(policy_.hang_timeout, model_.now - in_place) / 2;
    // The first look comes a little after the job fell quiet.
    const auto since = is_still ? asleep : in_place;
    if (since > stall_.since + poll_interval(policy_) + 2 * sample_interval(policy_)) stall_.since = since;
    stall_.lasted = model_.now - stall_.since;
    stall_.limit = is_still ? policy_.hang_timeout : policy_.busy_timeout;
    stall_.suspects = workers;
    if (stall_.snapshot != nullptr && stall_.snapshot->time < stall_.since) stall_.snapshot = nullptr;
    return since < model_.now - poll_interval(policy_) ? std::optional{stall_} : std::nullopt;
  }

  const JobModel& model_;
  const Policy& policy_;
  Stall stall_;
  NcclLedger nccl_;
};

}  // namespace

std::string Stall::identity() const {
  return strf("{} {}{}", since.count(), name_of(activity),
              activity == Activity::computing && is_overdue() ? " overdue" : "");
}

std::optional<Stall> find_stall(const JobModel& model) {
  if (model.running.empty() || !model.silent.empty()) return std::nullopt;
  return StallFinder{model}.find();
}

}  // namespace rankwatch
