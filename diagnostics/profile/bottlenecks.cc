#include "diagnostics/profile/bottlenecks.h"

#include <algorithm>
#include <cmath>

#include "diagnostics/model/socket_fallback.h"
#include "diagnostics/rules/slow/gpu_slowdown.h"

namespace rankwatch {
namespace {

using Shares = std::map<Rank, double>;

constexpr double kLeastGain = 0.1;
constexpr double kLeastSureGain = 0.06;  // after the sampling error is taken off
constexpr double kLeastGainInTurn = 0.15;
constexpr std::int64_t kFewestMoments = 30;
// The samples of one moment are up to a millisecond apart, so in shorter steps they show no order of arrival.
constexpr double kShortestStepInTurn = 0.02;
constexpr double kQueuedLinkShare = 0.6;
constexpr double kSpeedOfRdma = 5;  // in times that of TCP sockets; a low guess

template <typename Measure>
Shares shares_by(const TimeTotals& totals, Measure measure) {
  Shares shares;
  for (const auto& [rank, own] : totals.ranks) shares[rank] = measure(own);
  return shares;
}

double mean_of(const Shares& shares, const RankSet& ranks, bool are_members = true) {
  double sum = 0;
  int count = 0;
  for (const auto& [rank, share] : shares) {
    if (ranks.contains(rank) != are_members) continue;
    sum += share;
    ++count;
  }
  return count > 0 ? sum / count : 0;
}

std::pair<double, double> range_of(const Shares& shares) {
  const auto [least, most] = std::minmax_element(shares.begin(), shares.end(),
                                                 [](const auto& a, const auto& b) { return a.second < b.second; });
  return {least->second, most->second};
}

double gpu_idle_share(const RankTotals& rank) { return rank.gpu_seen > 0 ? rank.gpu_idle / rank.gpu_seen : 1; }
double queued_share(const RankTotals& rank) { return rank.queued / rank.seconds(); }

bool is_on_gpus(const TimeTotals& totals) {
  return totals.has_kernel_events || totals.ranks.begin()->second.gpu_seen > 0;
}

// The ranks above the widest gap between the shares.
RankSet above_widest_gap(const Shares& shares) {
  std::vector<std::pair<double, Rank>> order;
  for (const auto& [rank, share] : shares) order.emplace_back(share, rank);
  std::sort(order.rbegin(), order.rend());
  std::size_t count = 0;
  double widest = kLeastGain / 2;
  for (std::size_t index = 1; index < order.size(); ++index) {
    if (order[index - 1].first - order[index].first <= widest) continue;
    widest = order[index - 1].first - order[index].first;
    count = index;
  }
  RankSet ranks;
  for (std::size_t index = 0; index < count; ++index) ranks.insert(order[index].second);
  return ranks;
}

// The user's function that has most of the seconds, at its line that has most. Seconds may be negative.
class CostliestPlace {
 public:
  explicit CostliestPlace(const PlaceTable& places) : places_{places} {}

  void add(const PlaceSeconds& seconds, std::optional<Phase> phase, double factor = 1) {
    for (const auto& [id, time] : seconds) {
      if (!phase || places_.at(id).phase == phase) by_place_[id] += factor * time;
    }
  }

  // `is_wanted` says which places may be chosen. Null if none has any time.
  [[nodiscard]] const SampledPlace* find(bool (*is_wanted)(const SampledPlace&) = nullptr) const {
    std::map<std::string, double> functions;
    std::vector<std::pair<const SampledPlace*, double>> candidates;
    for (const auto& [id, time] : by_place_) {
      const auto& place = places_.at(id);
      if (place.frames.empty() || (is_wanted != nullptr && !is_wanted(place))) continue;
      functions[place.frames.front().function] += time;
      candidates.emplace_back(&place, time);
    }
    const auto order = [&](const auto& one) {
      return std::pair{functions.at(one.first->frames.front().function), one.second};
    };
    const auto best = std::max_element(candidates.begin(), candidates.end(),
                                       [&](const auto& a, const auto& b) { return order(a) < order(b); });
    return best != candidates.end() && best->second > 0 ? best->first : nullptr;
  }

 private:
  const PlaceTable& places_;
  std::map<PlaceId, double> by_place_;
};

std::optional<Frame> frame_of(const SampledPlace* place) {
  return place != nullptr ? std::optional{place->frames.front()} : std::nullopt;
}

class BottleneckFinder {
 public:
  BottleneckFinder(const JobModel& model, const TimeTotals& totals)
      : model_{model}, totals_{totals}, places_{model.time.places} {}

  std::vector<Bottleneck> find() {
    add_phase(Phase::input, BottleneckKind::input);
    add_phase(Phase::storage, BottleneckKind::storage);
    add_phase(Phase::gc, BottleneckKind::gc);
    // Ranks in different roles are not expected to keep one pace.
    if (totals_.ranks.size() > 1 && model_.manifest.roles.empty()) {
      add_slow_links();
      is_on_gpus(totals_) && !totals_.has_kernel_events ? add_late_ranks_by_load() : add_late_ranks();
      add_slowness_in_turn();
      add_unused_rdma();
    }
    std::stable_sort(found_.begin(), found_.end(),
                     [](const Bottleneck& a, const Bottleneck& b) { return a.gain > b.gain; });
    return std::move(found_);
  }

 private:
  void keep(Bottleneck bottleneck) {
    const double gain = bottleneck.gain = std::clamp(bottleneck.gain, 0.0, 1.0);
    const double error = std::sqrt(gain * (1 - gain) / static_cast<double>(totals_.moments));
    if (gain >= kLeastGain && gain - 1.5 * error >= kLeastSureGain) found_.push_back(std::move(bottleneck));
  }

  void add_phase(Phase phase, BottleneckKind kind) {
    const auto shares = shares_by(totals_, [&](const RankTotals& rank) { return rank.share(phase); });
    const auto [least, most] = range_of(shares);
    Bottleneck bottleneck{.kind = kind, .gain = gain_without(totals_, phase)};
    explained_lateness_ += std::max(bottleneck.gain - least, 0.0);
    CostliestPlace costliest{places_};
    for (const auto& [rank, share] : shares) {
      if (share == 0 || share < most / 3) continue;
      bottleneck.ranks.insert(rank);
      costliest.add(totals_.ranks.at(rank).places, phase);
    }
    const auto* place = costliest.find();
    bottleneck.is_in_turn = bottleneck.ranks.size() > 1 && bottleneck.gain > 1.4 * most;
    bottleneck.place = frame_of(place);
    if (phase == Phase::input && (place == nullptr || place->waits_for_helper)) add_helper(bottleneck);
    keep(std::move(bottleneck));
  }

  // A loader's workers say more than the line that waits for them.
  void add_helper(Bottleneck& bottleneck) const {
    CostliestPlace costliest{places_};
    costliest.add(totals_.helper_places, std::nullopt);
    const auto* place =
        costliest.find([](const SampledPlace& one) { return one.phase == Phase::input && !one.waits_for_helper; });
    if (place == nullptr) place = costliest.find([](const SampledPlace& one) { return !one.waits_for_helper; });
    if (place != nullptr) bottleneck.place = frame_of(place);
    bottleneck.is_in_helper = place != nullptr;
    bottleneck.workers = totals_.latest.child_count;
    bottleneck.processors = totals_.latest.processors;
    bottleneck.idle_processors = totals_.latest.idle_processors;
  }

  [[nodiscard]] std::optional<Frame> place_of_extra_time(const RankSet& late) const {
    CostliestPlace costliest{places_};
    const auto others = static_cast<double>(totals_.ranks.size() - late.size());
    for (const auto& [rank, own] : totals_.ranks)
      costliest.add(own.places, Phase::compute,
                    late.contains(rank) ? 1 / static_cast<double>(late.size()) : -1 / others);
    return frame_of(costliest.find());
  }

  [[nodiscard]] std::map<Rank, details::GpuSlowdown> slow_gpus() const {
    Rounds rounds;
    for (const auto& round : model_.profiles.rounds) rounds.push_back(&round);
    // The last round may have caught the job's end.
    if (rounds.size() > 2) rounds.pop_back();
    return rounds.empty() ? std::map<Rank, details::GpuSlowdown>{} : gpu_slowdowns(rounds);
  }

  void add_late_ranks() {
    const auto computing = shares_by(totals_, [](const RankTotals& rank) { return rank.share(Phase::compute); });
    Bottleneck bottleneck{.ranks = above_widest_gap(computing)};
    const auto& late = bottleneck.ranks;
    // A rank that never works with the rest, such as a server, does not show what they could do.
    if (late.empty() || 2 * late.size() > computing.size() + 1) return;
    const auto waiting = shares_by(totals_, [](const RankTotals& rank) { return rank.waiting_share(); });
    const auto queued = shares_by(totals_, queued_share);
    const double others = mean_of(computing, late, false);
    const double extra = mean_of(computing, late) - others;
    bottleneck.gain = std::min(extra, mean_of(waiting, late, false));
    bottleneck.without_processor = mean_of(queued, late);
    explained_lateness_ += bottleneck.gain;
    const auto gpus = slow_gpus();
    const double own_work = mean_of(computing, late) - bottleneck.without_processor;
    if (const auto gpu = gpus.find(*late.begin()); gpu != gpus.end()) {
      bottleneck.kind = BottleneckKind::gpu;
      bottleneck.gpu = gpu->second;
    } else if (bottleneck.without_processor - mean_of(queued, late, false) >= extra / 2 &&
               own_work <= 1.3 * others + kLeastGain / 2) {
      bottleneck.kind = BottleneckKind::host;
    } else {
      bottleneck.place = place_of_extra_time(late);
    }
    keep(std::move(bottleneck));
  }

  // Without NCCL's events a GPU that waits looks busy. A late host still shows by its GPU's lower load, and a slow GPU
  // by its clock.
  void add_late_ranks_by_load() {
    const auto idle = shares_by(totals_, gpu_idle_share);
    if (const auto late = above_widest_gap(idle); !late.empty() && 2 * late.size() <= idle.size())
      keep({.gain = mean_of(idle, late) - mean_of(idle, late, false) - explained_lateness_,
            .ranks = late,
            .place = place_of_extra_time(late)});
    Bottleneck slow{.kind = BottleneckKind::gpu};
    for (const auto& [rank, gpu] : slow_gpus()) {
      const double gain =
          1 - static_cast<double>(gpu.own->clock_mhz.value_or(1)) / std::max(gpu.usual.clock_mhz.value_or(1), 1);
      if (gain < kLeastGain) continue;
      slow.ranks.insert(rank);
      if (gain > slow.gain) slow.gpu = gpu;
      slow.gain = std::max(slow.gain, gain);
    }
    keep(std::move(slow));
    explained_lateness_ = 1;
  }

  // The stages of an even pipeline also wait in turn, and so do ranks that share too few processors.
  void add_slowness_in_turn() {
    const auto steps = model_.steps.steps();
    if (totals_.has_transfers || !steps || steps->whole().step_seconds() < kShortestStepInTurn) return;
    const double queued = totals_.has_kernel_events ? 0 : mean_of(shares_by(totals_, queued_share), {}, false);
    Bottleneck bottleneck{.gain = totals_.most_waiting / totals_.seconds - explained_lateness_, .is_in_turn = true};
    if (bottleneck.gain - queued < kLeastGainInTurn) return;
    for (const auto& [rank, own] : totals_.ranks) bottleneck.ranks.insert(rank);
    CostliestPlace costliest{places_};
    costliest.add(totals_.awaited_places, Phase::compute);
    bottleneck.place = frame_of(costliest.find());
    keep(std::move(bottleneck));
  }

  void add_slow_links() {
    Bottleneck bottleneck{.kind = BottleneckKind::link};
    std::map<Node, std::size_t> ends;
    std::set<Node> senders;
    bool are_slow = true;
    for (const auto& [nodes, link] : totals_.links) {
      if (link.seconds < kQueuedLinkShare * totals_.seconds) continue;
      const double rate = link.measured > 0 ? link.bytes / link.measured : 0;
      bottleneck.links.push_back({nodes.first, nodes.second, static_cast<std::uint64_t>(rate)});
      ++ends[nodes.first];
      ++ends[nodes.second];
      senders.insert(nodes.first);
      are_slow &= rate > 0 && rate < kSlowestUsualLink;
    }
    std::erase_if(ends, [&](const auto& end) { return end.second < bottleneck.links.size(); });
    const bool stands_out = model_.manifest.nodes.size() > 2 && !ends.empty();
    if (bottleneck.links.empty() || (!are_slow && !stands_out)) return;
    for (const Node node : ends.size() == 1 ? std::set<Node>{ends.begin()->first} : senders)
      bottleneck.ranks.merge(model_.layout.ranks_on(node));
    bottleneck.gain = range_of(shares_by(totals_, [](const RankTotals& rank) { return rank.waiting_share(); })).first;
    explained_lateness_ += bottleneck.gain;  // the ranks get their data at different times
    keep(std::move(bottleneck));
  }

  void add_unused_rdma() {
    const auto fallback = find_socket_fallback(model_);
    if (!fallback) return;
    keep({.kind = BottleneckKind::communication,
          .gain = totals_.all_waiting / totals_.seconds * (1 - 1 / kSpeedOfRdma),
          .ranks = model_.layout.ranks_on(fallback->node),
          .port = fallback->port.name,
          .is_inferred = fallback->is_inferred});
  }

  const JobModel& model_;
  const TimeTotals& totals_;
  const PlaceTable& places_;
  std::vector<Bottleneck> found_;
  double explained_lateness_ = 0;  // the share of the time for which ranks wait because of a cause that is known
};

}  // namespace

// The gain is at most the time for which any rank is in the phase. And a step still takes as long as the slowest rank's
// other work, plus the time for which all wait. On a GPU, only the time for which it idles can be gained.
double gain_without(const TimeTotals& totals, Phase phase) {
  if (totals.moments == 0) return 0;
  const double any = totals.any_in.at(static_cast<std::size_t>(phase)) / totals.seconds;
  double other_work = 0;
  double on_idle_gpu = 0;
  double idle = 0;
  for (const auto& [rank, own] : totals.ranks) {
    other_work = std::max(other_work, 1 - own.waiting_share() - own.share(phase));
    on_idle_gpu = std::max(on_idle_gpu, std::min(own.share(phase), gpu_idle_share(own)));
    idle += gpu_idle_share(own);
  }
  if (is_on_gpus(totals) && !totals.has_kernel_events) return std::min(any, on_idle_gpu);
  return std::max(std::min({any, 1 - totals.all_waiting / totals.seconds - other_work, is_on_gpus(totals) ? idle : 1}),
                  0.0);
}

std::vector<Bottleneck> find_bottlenecks(const JobModel& model, const TimeTotals& totals) {
  return totals.moments < kFewestMoments ? std::vector<Bottleneck>{} : BottleneckFinder{model, totals}.find();
}

}  // namespace rankwatch
