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

const Snapshot* snapshot_of_stall(const Evidence& evidence) {
  const auto* snapshot = evidence.last_snapshot(Occasion::stall);
  return snapshot != nullptr && snapshot->time >= evidence.motion.last_moved() ? snapshot : nullptr;
}

class StallFinder {
 public:
  explicit StallFinder(const Evidence& evidence)
      : evidence_{evidence},
        policy_{evidence.manifest.policy},
        stall_{.since = evidence.motion.last_moved(),
               .lasted = evidence.now - evidence.motion.last_moved(),
               .limit = policy_.hang_timeout,
               .snapshot = snapshot_of_stall(evidence)},
        nccl_{evidence, stall_.snapshot} {}

  std::optional<Stall> find() {
    std::map<Tier, RankSet> tiers;
    for (const Rank rank : evidence_.running) {
      const auto& state = evidence_.motion.of(rank);
      if (!state.glimpse || state.glimpsed_at <= stall_.since || !state.rates_since(stall_.since)) return std::nullopt;
      (state.glimpse->unreadable ? stall_.unread : tiers[tier_of(rank)]).insert(rank);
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
    stall_.suspects = WaitGraph{evidence_, stall_.waiters, stall_.snapshot}.awaited_among(others);
    // A server that serves no one looks the same as a stuck one, so it is blamed only if no other rank can be.
    if (!std::all_of(stall_.suspects.begin(), stall_.suspects.end(), [&](Rank rank) { return evidence_.serves(rank); }))
      std::erase_if(stall_.suspects, [&](Rank rank) { return evidence_.serves(rank); });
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
  [[nodiscard]] const Glimpse& glimpse_of(Rank rank) const { return evidence_.motion.of(rank).last_glimpse(); }

  // Waiting is a server's job. It counts only once a rank that must finish waits too.
  void set_idle_servers_aside(std::map<Tier, RankSet>& tiers) const {
    for (auto tier = tiers.lower_bound(Tier::perhaps); tier != tiers.end(); ++tier) {
      if (!std::all_of(tier->second.begin(), tier->second.end(), [&](Rank rank) { return evidence_.serves(rank); }))
        return;
    }
    tiers.erase(tiers.lower_bound(Tier::perhaps), tiers.end());
  }

  [[nodiscard]] bool stays_in_place(Rank rank) const {
    const auto& state = evidence_.motion.of(rank);
    return state.in_place_since < state.glimpsed_at &&
           state.in_place_since <= evidence_.now - std::min(stall_.lasted, policy_.hang_timeout) / 2;
  }

  [[nodiscard]] bool are_alike(const RankSet& ranks) const {
    return std::all_of(ranks.begin(), ranks.end(),
                       [&](Rank rank) { return glimpse_of(rank).call == glimpse_of(*ranks.begin()).call; });
  }

  [[nodiscard]] bool spins_with_others(Rank rank) const {
    const auto spins_here = [&](Rank other) {
      const auto& glimpse = glimpse_of(other);
      return glimpse.shared_memory && !glimpse.sleep && !glimpse.own_frames.empty() &&
             glimpse.own_frames.front().function == glimpse_of(rank).own_frames.front().function;
    };
    return !glimpse_of(rank).own_frames.empty() && spins_here(rank) &&
           std::count_if(evidence_.running.begin(), evidence_.running.end(), spins_here) > 1;
  }

  [[nodiscard]] bool is_held_by_nccl(Rank rank) const { return nccl_.disagrees(rank) || nccl_.pending(rank); }

  // Their spinning is then no work. A GPU that draws power for it may be in a long kernel after all.
  [[nodiscard]] bool all_wait_in_nccl() const {
    const auto& ranks = stall_.waiters;
    if (std::any_of(ranks.begin(), ranks.end(), [&](Rank rank) { return is_held_by_nccl(rank); })) return true;
    return nccl_.common_call(ranks) && std::all_of(ranks.begin(), ranks.end(), [&](Rank rank) {
             return glimpse_of(rank).wait == Wait::device && !uses_gpu(rank, is_under_load);
           });
  }

  [[nodiscard]] Tier tier_of(Rank rank) const {
    const auto& glimpse = glimpse_of(rank);
    // On a GPU, ranks share memory and compute alike while all is well.
    const bool in_place = stays_in_place(rank);
    const bool may_poll = in_place && !evidence_.motion.of(rank).has_cuda;
    if (evidence_.world_size() == 1 || glimpse.stopped) return Tier::not_waiting;
    if (in_place && (glimpse.sleep || glimpse.wait == Wait::device) && is_held_by_nccl(rank)) return Tier::surely;
    switch (glimpse.wait) {
      case Wait::collective:
      case Wait::point_to_point:
      case Wait::rendezvous:
      case Wait::local_peer:
        return Tier::surely;
      case Wait::socket:
        if (evidence_.motion.peers_of(glimpse).empty()) return Tier::not_waiting;
        return glimpse.sleep && glimpse.sleep->on_listener ? Tier::probably : Tier::surely;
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
    const Node node = evidence_.node_of(rank);
    const auto gpus = evidence_.gpus_on(node, stall_.snapshot).state.gpus;
    return std::any_of(gpus.begin(), gpus.end(),
                       [&](const Gpu& gpu) { return test(gpu) && users_of(evidence_, node, gpu).contains(rank); });
  }

  // A rank that waits for a GPU which is gone will not be woken by it.
  [[nodiscard]] bool keeps_gpu_busy(Rank rank) const {
    if (glimpse_of(rank).wait == Wait::device) return !uses_gpu(rank, [](const Gpu& gpu) { return gpu.lost; });
    return uses_gpu(rank, [](const Gpu& gpu) { return gpu.utilization_percent >= kBusyGpuPercent; });
  }

  // Over the hang time-out, and over the last moments: a rank that has just woken is not to be ended.
  [[nodiscard]] Rates rates_of(Rank rank) const {
    const auto& state = evidence_.motion.of(rank);
    const auto since = [&](Millis span) { return state.rates_since(std::max(stall_.since, evidence_.now - span)); };
    const auto lately = since(4 * sample_interval(policy_));
    // Without fresh counters nothing shows that it is idle.
    const auto whole = since(std::max(policy_.hang_timeout, 4 * sample_interval(policy_))).value_or(Rates{.cpu = 1});
    return {.cpu = std::max(whole.cpu, lately.value_or(whole).cpu),
            .io = std::max(whole.io, lately.value_or(whole).io)};
  }

  [[nodiscard]] Activity activity_of(Rank rank, const Rates& rates) const {
    const auto& glimpse = glimpse_of(rank);
    if (glimpse.stopped) return Activity::stopped;
    if (rates.io > kWorkingBytes) return Activity::working;
    const bool computes =
        (rates.cpu > kComputingCores && glimpse.wait != Wait::device) || glimpse.flushing || keeps_gpu_busy(rank);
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
    judge(evidence_.running);
    auto workers = evidence_.running;
    std::erase_if(workers, [&](Rank rank) { return evidence_.serves(rank); });
    if (stall_.activity > Activity::blocked || workers.empty()) return std::nullopt;

    Millis in_place = stall_.since;
    Millis asleep = stall_.since;
    bool ends_by_itself = false;
    for (const Rank rank : workers) {
      const auto& state = evidence_.motion.of(rank);
      const auto& glimpse = glimpse_of(rank);
      if (glimpse.stopped) continue;
      // Without local variables to compare, one pass of a loop looks like the next.
      const bool has_locals = !glimpse.own_frames.empty() && glimpse.own_frames.front().module.empty();
      in_place = std::max(in_place, has_locals ? state.in_place_since : state.asleep_since);
      asleep = std::max(asleep, state.asleep_since);
      ends_by_itself |=
          glimpse.next_timer && evidence_.now - state.asleep_since + *glimpse.next_timer < policy_.busy_timeout;
    }
    const bool is_still =
        !ends_by_itself && evidence_.now - asleep >= std::min(policy_.hang_timeout, evidence_.now - in_place) / 2;
    // The first look comes a little after the job fell quiet.
    const auto since = is_still ? asleep : in_place;
    if (since > stall_.since + glance_interval(policy_) + 2 * sample_interval(policy_)) stall_.since = since;
    stall_.lasted = evidence_.now - stall_.since;
    stall_.limit = is_still ? policy_.hang_timeout : policy_.busy_timeout;
    stall_.suspects = workers;
    if (stall_.snapshot != nullptr && stall_.snapshot->time < stall_.since) stall_.snapshot = nullptr;
    return since < evidence_.now - glance_interval(policy_) ? std::optional{stall_} : std::nullopt;
  }

  const Evidence& evidence_;
  const Policy& policy_;
  Stall stall_;
  NcclLedger nccl_;
};

}  // namespace

std::string Stall::identity() const {
  return strf("{} {}{}", since.count(), name_of(activity),
              activity == Activity::computing && is_overdue() ? " overdue" : "");
}

std::optional<Stall> find_stall(const Evidence& evidence) {
  if (evidence.running.empty() || !evidence.silent.empty()) return std::nullopt;
  return StallFinder{evidence}.find();
}

}  // namespace rankwatch
