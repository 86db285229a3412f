#include "diagnostics/model/stall.h"

#include <algorithm>
#include <functional>

#include "common/base/strf.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/knowledge/names.h"
#include "diagnostics/model/job_model.h"
#include "diagnostics/model/stacks/rank_state.h"
#include "diagnostics/model/wait_graph.h"

namespace rankwatch {
namespace {

constexpr double kWorkingBytes = 16 * 1024;
constexpr double kComputingCores = 0.05;
constexpr int kBusyGpuPercent = 5;

// How sure it is that a rank waits for others.
enum class Tier { not_waiting, perhaps, probably, surely };

void add_state(Stall& stall, const JobModel& model, Rank rank, std::shared_ptr<const RankState> state) {
  if (auto peers = model.timelines.peers_of(*state); !peers.empty()) stall.peers[rank] = std::move(peers);
  stall.states[rank] = std::move(state);
}

class StallFinder {
 public:
  StallFinder(const JobModel& model, Stall stall, std::optional<Rank> gave_up)
      : model_{model},
        policy_{model.policy()},
        now_{model.run.now},
        gave_up_{gave_up},
        stall_{std::move(stall)},
        snapshot_{snapshot_of(model, stall_)},
        nccl_{model, snapshot_, &stall_} {}

  std::optional<Stall> find() {
    auto tiers = tiers_of_ranks();
    set_idle_servers_aside(tiers);
    if (tiers.empty()) return std::nullopt;

    // The ranks that are least sure to wait are the suspects, and the others wait for them. If all are equally sure,
    // either all wait or none does.
    const auto& [lowest, lowest_ranks] = *tiers.begin();
    const Tier highest = tiers.rbegin()->first;
    for (const auto& [tier, ranks] : tiers) {
      if (tier > lowest || (tier == highest && tier >= Tier::probably))
        stall_.waiters.insert(ranks.begin(), ranks.end());
    }
    stall_.surely_waiting = highest == Tier::surely;
    // A few ranks that only seem to wait are not enough to accuse the many.
    if (lowest < highest && !stall_.surely_waiting && stall_.waiters.size() < lowest_ranks.size())
      stall_.waiters.clear();
    if (stall_.waiters.empty()) {
      if (is_meant(model_.run.running, nullptr)) return std::nullopt;
      auto stall = without_waiters();
      if (stall && may_wait_for_driver()) stall->limit = policy_.busy_timeout;
      return stall;
    }
    if (lowest == highest && may_replay_graph()) return std::nullopt;

    RankSet others = lowest < highest ? lowest_ranks : stall_.unread;
    const WaitGraph graph{stall_, Collectives{model_, snapshot_}, nccl_};
    stall_.suspects = graph.awaited_among(others);
    if (is_meant(stall_.suspects.empty() ? stall_.waiters : stall_.suspects, &graph)) return std::nullopt;
    // A server that serves no one looks the same as a stuck one, so it is blamed only if no other rank can be.
    if (!all_serve(stall_.suspects))
      std::erase_if(stall_.suspects, [&](Rank rank) { return model_.layout.serves(rank); });

    // Any other rank that is at work may yet release the waiters, so all of them count for the time-out.
    others.insert(stall_.unread.begin(), stall_.unread.end());
    for (const Rank rank : stall_.in_own_kernel) {
      if (nccl_.work_of(rank) == GpuWork::own_kernel) others.insert(rank);
    }
    judge_activity(others.empty() ? stall_.waiters : others);
    if (others.empty() && stall_.activity == Activity::computing && waiters_only_spin())
      stall_.activity = Activity::blocked;
    if (stall_.activity == Activity::computing) stall_.limit = policy_.busy_timeout;
    // All may be waiting for a rank that is not seen, and that rank may be at work.
    if (stall_.suspects.empty() && !model_.manifest.is_attached() && !model_.unseen_ranks().empty())
      stall_.limit = policy_.busy_timeout;
    if (!stall_.suspects.empty() && may_wait_for_driver()) stall_.limit = policy_.busy_timeout;
    return std::move(stall_);
  }

 private:
  // Whether the user expects the wait for one of these ranks, or they are servers without a request. `graph` is null
  // if no rank waits for another.
  [[nodiscard]] bool is_meant(const RankSet& awaited, const WaitGraph* graph) const {
    if (gave_up_) return false;
    const auto is_expected = [&](Rank rank) { return is_in_expected_wait(state_of(rank), policy_.expected_waits); };
    if (std::any_of(awaited.begin(), awaited.end(), is_expected)) return true;
    // A training job may have a server for its metrics. Its other ranks then wait in an all_reduce, and not for a
    // request.
    const auto awaits_request = [&](const auto& entry) {
      const auto calls = state_of(entry.first).call + " " + entry.second.call.name;
      return mentions_any(calls, "calls-that-await-requests") &&
             !contains(lower_case(entry.second.call.name), "reduce");
    };
    if (graph != nullptr && !std::all_of(graph->waiters.begin(), graph->waiters.end(), awaits_request)) return false;
    const auto is_idle = [&](Rank rank) {
      const auto& state = state_of(rank);
      return (state.awaits_requests || (state.may_await_requests && graph != nullptr)) && !state.has_request &&
             !state.stopped;
    };
    return std::all_of(awaited.begin(), awaited.end(), is_idle);
  }

  // The process that has started the ranks may be preparing their next task.
  [[nodiscard]] bool may_wait_for_driver() const {
    const auto computed_at = model_.timelines.launcher_computed_at();
    return computed_at && *computed_at > std::max(stall_.since, now_ - policy_.hang_timeout / 2);
  }

  [[nodiscard]] const RankState& state_of(Rank rank) const { return stall_.state_of(rank); }

  [[nodiscard]] bool all_serve(const RankSet& ranks) const {
    return std::all_of(ranks.begin(), ranks.end(), [&](Rank rank) { return model_.layout.serves(rank); });
  }

  std::map<Tier, RankSet> tiers_of_ranks() {
    for (const auto& [rank, state] : stall_.states) {
      if (may_poll_memory(rank)) ++pollers_[state->own_frames.front().function];
      if (is_in_own_kernel(rank)) stall_.in_own_kernel.insert(rank);
    }
    std::map<Tier, RankSet> tiers;
    for (const auto& [rank, state] : stall_.states)
      (state->unreadable ? stall_.unread : tiers[tier_of(rank)]).insert(rank);
    return tiers;
  }

  // Waiting is a server's job. It counts only once a rank that must finish waits too.
  void set_idle_servers_aside(std::map<Tier, RankSet>& tiers) const {
    const auto first = tiers.lower_bound(Tier::perhaps);
    if (std::all_of(first, tiers.end(), [&](const auto& tier) { return all_serve(tier.second); }))
      tiers.erase(first, tiers.end());
  }

  [[nodiscard]] bool stays_in_place(Rank rank) const {
    const auto& span = model_.timelines.of(rank).latest();
    return span.from < span.until && span.from <= now_ - std::min(stall_.lasted, policy_.hang_timeout) / 2;
  }

  // On a GPU, ranks share memory and compute alike while all is well.
  [[nodiscard]] bool may_poll_memory(Rank rank) const {
    const auto& state = state_of(rank);
    return state.shared_memory && !state.own_frames.empty() && (!state.sleep || state.wait == Wait::napping) &&
           !model_.timelines.of(rank).has_cuda && stays_in_place(rank);
  }

  [[nodiscard]] bool is_held_by_nccl(Rank rank) const {
    return nccl_.disagrees(rank) || nccl_.pending(rank) || nccl_.work_of(rank) == GpuWork::nccl;
  }

  // Where nothing says which kernel a GPU is in, its power does.
  [[nodiscard]] bool is_in_own_kernel(Rank rank) const {
    if (state_of(rank).wait != Wait::device || nccl_.disagrees(rank)) return false;
    const auto work = nccl_.work_of(rank);
    if (work == GpuWork::own_kernel) return true;
    return !is_held_by_nccl(rank) && (work == GpuWork::no_open_call || draws_power(rank));
  }

  [[nodiscard]] bool draws_power(Rank rank) const {
    return uses_gpu(rank, [&](const Gpu& gpu) { return is_under_load(gpu, model_.profiles.usual_watts(rank)); });
  }

  // Before NCCL 2.31 the replays of a CUDA graph show only in the variables of their loop, which may be a library's.
  [[nodiscard]] bool may_replay_graph() const {
    const auto& ranks = stall_.waiters;
    const auto is_unseen = [&](Rank rank) {
      return state_of(rank).wait == Wait::device && !is_held_by_nccl(rank) && nccl_.work_of(rank) == GpuWork::unknown;
    };
    const auto has_looped = [&](Rank rank) {
      const auto& timeline = model_.timelines.of(rank);
      return timeline.looped_at > std::max(timeline.latest().from, now_ - policy_.hang_timeout);
    };
    return !gave_up_ && std::all_of(ranks.begin(), ranks.end(), is_unseen) &&
           std::any_of(ranks.begin(), ranks.end(), has_looped);
  }

  // Whether the CPU time of ranks that all wait is spinning. Otherwise they may be in one long transfer or kernel.
  [[nodiscard]] bool waiters_only_spin() const {
    const auto& ranks = stall_.waiters;
    const auto in_same_call = [&](Rank rank) { return state_of(rank).call == state_of(*ranks.begin()).call; };
    if (stall_.surely_waiting && !std::all_of(ranks.begin(), ranks.end(), in_same_call)) return true;
    if (std::any_of(ranks.begin(), ranks.end(), [&](Rank rank) { return is_held_by_nccl(rank); })) return true;
    const auto all = [&](const auto& test) { return std::all_of(ranks.begin(), ranks.end(), test); };
    // MPI polls while it waits. A transfer would show in the traffic or in the memory that the ranks share.
    const auto is_in_mpi = [&](Rank rank) {
      return state_of(rank).wait != Wait::rendezvous && contains(state_of(rank).functions, "MPI_");
    };
    if (all(is_in_mpi)) return true;
    if (all([&](Rank rank) { return state_of(rank).starts_nccl && !state_of(rank).compiles; })) return true;
    return all([&](Rank rank) { return state_of(rank).wait == Wait::device; }) &&
           (nccl_.common_call(ranks) || all([&](Rank rank) { return nccl_.work_of(rank) == GpuWork::open_call; }));
  }

  [[nodiscard]] Tier tier_of(Rank rank) const {
    const auto& state = state_of(rank);
    if (model_.layout.world_size() == 1 || state.stopped) return Tier::not_waiting;
    const bool in_place = stays_in_place(rank);
    // PyTorch's watchdog counts from the launch, so it also times out on the rank whose kernel holds the others up.
    if (stall_.in_own_kernel.contains(rank)) return in_place || gave_up_ ? Tier::perhaps : Tier::not_waiting;
    if (rank == gave_up_) return Tier::surely;
    // Two polls must agree before a job is called hung. One is enough to say whom a GPU waits for.
    const bool needs_one_poll = state.wait == Wait::device && (gave_up_ || stall_.lasted < policy_.hang_timeout / 2);
    // CPUs run ahead of their GPUs by different amounts, so a rank with an open call waits though it is behind.
    const bool has_open_call = state.wait == Wait::device && nccl_.work_of(rank) == GpuWork::open_call;
    if ((needs_one_poll || (in_place && (state.sleep || state.wait == Wait::device))) &&
        (is_held_by_nccl(rank) || has_open_call))
      return Tier::surely;
    // A call that all members are in does not end, however its ranks look for that.
    if (const auto call = nccl_.running(rank); call && call->awaited.empty() && in_place) return Tier::surely;
    // Ranks that poll the memory which they share are in one function, and their variables do not change.
    const bool polls_with_others = may_poll_memory(rank) && pollers_.at(state.own_frames.front().function) > 1;
    switch (state.wait) {
      case Wait::collective:
      case Wait::point_to_point:
      case Wait::rendezvous:
      case Wait::local_peer:
        return Tier::surely;
      case Wait::socket:
        if (!stall_.peers.contains(rank)) return Tier::not_waiting;
        return state.sleep && state.sleep->on_listener ? Tier::probably : Tier::surely;
      case Wait::device:
      case Wait::indirect:
        return in_place || gave_up_ ? Tier::probably : Tier::not_waiting;
      case Wait::polling:
        return in_place && !model_.timelines.of(rank).has_cuda ? Tier::probably : Tier::not_waiting;
      case Wait::napping:
        if (polls_with_others) return Tier::probably;
        return may_poll_memory(rank) ? Tier::perhaps : Tier::not_waiting;
      case Wait::none:
        break;
    }
    return polls_with_others ? Tier::perhaps : Tier::not_waiting;
  }

  [[nodiscard]] bool uses_gpu(Rank rank, const std::function<bool(const Gpu&)>& test) const {
    const Node node = model_.layout.node_of(rank);
    const auto gpus = model_.devices.gpus_on(node, snapshot_).state.gpus;
    return std::any_of(gpus.begin(), gpus.end(),
                       [&](const Gpu& gpu) { return test(gpu) && users_of(model_.layout, node, gpu).contains(rank); });
  }

  // A rank that waits for a GPU which is gone will not be woken by it.
  [[nodiscard]] bool keeps_gpu_busy(Rank rank) const {
    if (state_of(rank).wait == Wait::device) return !uses_gpu(rank, [](const Gpu& gpu) { return gpu.lost; });
    // A kernel of NCCL's that waits shows as busy too.
    return !nccl_.pending(rank) && nccl_.work_of(rank) != GpuWork::nccl &&
           uses_gpu(rank, [](const Gpu& gpu) { return gpu.utilization_percent >= kBusyGpuPercent; });
  }

  // The higher of its rates over the hang time-out and over the last moments, so that a rank that has just woken is not
  // ended.
  [[nodiscard]] Rates rates_of(Rank rank) const {
    const auto& timeline = model_.timelines.of(rank);
    const auto over = [&](Millis span) { return timeline.rates_since(std::max(stall_.since, now_ - span)); };
    const auto lately = over(4 * sample_interval(policy_));
    // Without fresh counters nothing shows that it is idle.
    const auto whole = over(std::max(policy_.hang_timeout, 4 * sample_interval(policy_))).value_or(Rates{.cpu = 1});
    return {.cpu = std::max(whole.cpu, lately.value_or(whole).cpu),
            .io = std::max(whole.io, lately.value_or(whole).io)};
  }

  // A rank may have stopped one of its processes, and go on in another.
  [[nodiscard]] bool works_lately(Rank rank) const {
    const auto start = std::max(stall_.since, now_ - 4 * sample_interval(policy_));
    const auto rates = model_.timelines.of(rank).rates_since(start).value_or(Rates{});
    return rates.cpu > kComputingCores || rates.io > kWorkingBytes;
  }

  [[nodiscard]] Activity activity_of(Rank rank, const Rates& rates) const {
    const auto& state = state_of(rank);
    if (state.stopped && !works_lately(rank)) return Activity::stopped;
    if (rates.io > kWorkingBytes) return Activity::working;
    // A rank that waits for its GPU spins, so its CPU time is not progress.
    const bool computes =
        (rates.cpu > kComputingCores && state.wait != Wait::device) || state.flushing || keeps_gpu_busy(rank);
    return computes ? Activity::computing : Activity::blocked;
  }

  // The stall gets the activity of the most active rank.
  void judge_activity(const RankSet& ranks) {
    stall_.activity = Activity::stopped;
    for (const Rank rank : ranks) {
      const auto rates = rates_of(rank);
      const auto activity = activity_of(rank, rates);
      if (activity >= stall_.activity) stall_.rates = rates;
      stall_.activity = std::max(stall_.activity, activity);
    }
  }

  // Ray's actors and other pools of workers wait outside the user's code for tasks, which a driver may be preparing.
  [[nodiscard]] bool is_idle_pool(const RankSet& workers) const {
    return model_.layout.has_found_ranks() && std::all_of(workers.begin(), workers.end(), [this](Rank rank) {
             return state_of(rank).own_frames.empty() && !state_of(rank).stopped;
           });
  }

  // With no rank waiting for another, only stillness itself can tell: a quiet job of independent ranks may be healthy.
  std::optional<Stall> without_waiters() {
    if (!stall_.unread.empty()) return std::nullopt;
    judge_activity(model_.run.running);
    auto workers = model_.run.running;
    std::erase_if(workers, [&](Rank rank) { return model_.layout.serves(rank); });
    if (workers.empty() || is_idle_pool(workers)) return std::nullopt;
    if (stall_.activity > Activity::blocked) return in_long_kernels(workers);

    Millis in_place = stall_.since;
    Millis asleep = stall_.since;
    bool ends_by_itself = false;
    for (const Rank rank : workers) {
      const auto& timeline = model_.timelines.of(rank);
      const auto& state = state_of(rank);
      if (state.stopped) continue;
      // Without local variables to compare, one pass of a loop looks like the next.
      const bool has_locals = !state.own_frames.empty() && state.own_frames.front().module.empty();
      in_place = std::max(in_place, has_locals ? timeline.latest().from : timeline.asleep_since);
      asleep = std::max(asleep, timeline.asleep_since);
      ends_by_itself |= state.next_timer && now_ - timeline.asleep_since + *state.next_timer < policy_.busy_timeout;
    }
    // Ranks that sleep without a timer get the hang time-out. Those that wake now and then get the busy one.
    const bool is_still = !ends_by_itself && now_ - asleep >= std::min(policy_.hang_timeout, now_ - in_place) / 2;
    const auto since = is_still ? asleep : in_place;
    // A server that naps between its looks for requests is idle.
    if (!is_still && std::any_of(workers.begin(), workers.end(), [&](Rank rank) {
          return state_of(rank).takes_requests && !state_of(rank).has_request;
        }))
      return std::nullopt;
    // The first poll comes a little after the job fell quiet, and that delay is not movement.
    if (since > stall_.since + poll_interval(policy_) + 2 * sample_interval(policy_)) stall_.since = since;
    stall_.lasted = now_ - stall_.since;
    stall_.limit = is_still ? policy_.hang_timeout : policy_.busy_timeout;
    stall_.suspects = workers;
    if (since >= now_ - poll_interval(policy_)) return std::nullopt;
    return std::move(stall_);
  }

  // The only ranks that are not blocked have stayed in one wait for their GPUs.
  std::optional<Stall> in_long_kernels(const RankSet& workers) {
    Millis since = stall_.since;
    for (const Rank rank : workers) {
      const auto& state = state_of(rank);
      const bool is_on_gpu = state.wait == Wait::device && !state.own_frames.empty();
      if (activity_of(rank, rates_of(rank)) > (is_on_gpu ? Activity::computing : Activity::blocked))
        return std::nullopt;
      if (is_on_gpu) stall_.suspects.insert(rank);
      since = std::max(since, model_.timelines.of(rank).looped_at);
    }
    if (stall_.suspects.empty() || since >= now_ - poll_interval(policy_)) return std::nullopt;
    if (since > stall_.since + poll_interval(policy_) + 2 * sample_interval(policy_)) stall_.since = since;
    stall_.lasted = now_ - stall_.since;
    stall_.limit = policy_.busy_timeout;
    return std::move(stall_);
  }

  const JobModel& model_;
  const Policy& policy_;
  Millis now_;
  std::optional<Rank> gave_up_;
  Stall stall_;
  const Snapshot* snapshot_;
  NcclLedger nccl_;
  std::map<std::string, int> pollers_;  // how many ranks may poll shared memory, by their innermost function
};

// What a rank waited in before its time-out: the call that its traceback shows, else the last wait that a poll saw.
std::shared_ptr<const RankState> state_before_complaint(const JobModel& model, Rank rank, const Frames& traceback) {
  const auto found = library_wait(traceback, true);
  const auto& spans = model.timelines.of(rank).spans;
  const auto waiting = std::find_if(spans.rbegin(), spans.rend(), [&](const Span& span) {
    return span.state->wait != Wait::none &&
           (traceback.empty() || place_of(span.state->own_frames) == place_of(own_frames(traceback)));
  });
  auto state =
      waiting != spans.rend()
          ? *waiting->state
          : RankState{.rank = rank, .wait = found.wait, .call = found.call, .own_frames = own_frames(traceback)};
  state.communicators.clear();
  return std::make_shared<const RankState>(std::move(state));
}

}  // namespace

const RankState& Stall::state_of(Rank rank) const {
  static const RankState blank;
  const auto found = states.find(rank);
  return found != states.end() ? *found->second : blank;
}

std::string Stall::identity() const {
  return strf("{} {}{}", since.count(), name_of(activity),
              activity == Activity::computing && is_overdue() ? " overdue" : "");
}

std::optional<Stall> find_stall(const JobModel& model, std::optional<Rank> gave_up) {
  if (model.run.running.empty() || !model.run.silent.empty()) return std::nullopt;
  auto since = model.timelines.last_moved();
  const auto moved = since;
  for (const Rank rank : model.run.running) since = std::max(since, model.timelines.of(rank).excused_until);
  Stall stall{.since = since,
              .lasted = model.run.now - since,
              .timed_out = gave_up.has_value(),
              .limit = model.policy().hang_timeout};
  for (const Rank rank : model.run.running) {
    const auto& timeline = model.timelines.of(rank);
    if (timeline.latest().until <= moved || !timeline.rates_since(since)) return std::nullopt;
    add_state(stall, model, rank, timeline.latest().state);
  }
  auto found = StallFinder{model, std::move(stall), gave_up}.find();
  if (found) found->limit += std::max(model.run.resends_until - found->since, 0ms);
  return found && gave_up && found->waiters.empty() ? std::nullopt : found;
}

std::optional<Stall> stall_in(const JobModel& model, const Snapshot& snapshot,
                              const std::map<Rank, Frames>& complainers) {
  Stall stall{.since = std::min(model.timelines.last_moved(), snapshot.time),
              .surely_waiting = true,
              .timed_out = true,
              .limit = model.policy().hang_timeout};
  for (const auto& [rank, traceback] : complainers) {
    add_state(stall, model, rank, state_before_complaint(model, rank, traceback));
    stall.waiters.insert(rank);
  }
  RankSet others;
  for (const auto& [shown, alike] : snapshot.kinds()) {
    auto state = state_of_rank(snapshot.ranks.at(shown));
    state.communicators.clear();
    for (const Rank rank : alike) {
      if (complainers.contains(rank)) continue;
      state.rank = rank;
      add_state(stall, model, rank, std::make_shared<const RankState>(state));
      if (is_library_wait(state.wait) || state.wait == Wait::device || stall.peers.contains(rank)) {
        stall.waiters.insert(rank);
      } else if (!state.own_frames.empty()) {
        others.insert(rank);
      }
    }
  }
  const NcclLedger nccl{model, &snapshot, &stall};
  const auto is_at = [&](GpuWork work) { return [&nccl, work](Rank rank) { return nccl.work_of(rank) == work; }; };
  if (std::any_of(stall.waiters.begin(), stall.waiters.end(), is_at(GpuWork::nccl))) {
    for (const Rank rank : stall.waiters) {
      if (is_at(GpuWork::own_kernel)(rank) && !nccl.disagrees(rank) && snapshot.ranks.contains(rank) &&
          state_of_rank(snapshot.processes_of(rank)).wait == Wait::device)
        stall.in_own_kernel.insert(rank);
    }
  }
  for (const Rank rank : stall.in_own_kernel) others.insert(stall.waiters.extract(rank));
  stall.suspects = WaitGraph{stall, Collectives{model, &snapshot}, nccl}.awaited_among(others);
  if (stall.suspects.empty()) return std::nullopt;
  const auto& first = stall.state_of(*stall.suspects.begin());
  stall.activity = first.sleep && !stall.in_own_kernel.contains(first.rank) ? Activity::blocked : Activity::computing;
  if (first.stopped) stall.activity = Activity::stopped;
  return stall;
}

const Snapshot* snapshot_of(const JobModel& model, const Stall& stall) {
  const auto* own = model.snapshots.last(Occasion::stall);
  if (own != nullptr && own->time >= stall.since) return own;
  return model.run.is_over() || stall.timed_out
             ? model.snapshots.first_since(stall.since + stall.lasted, Occasion::failure)
             : nullptr;
}

}  // namespace rankwatch
