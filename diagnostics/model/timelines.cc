#include "diagnostics/model/timelines.h"

#include <algorithm>
#include <utility>

#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

constexpr double kGpuJobChatter = 1024;   // bytes a second: NCCL's keep-alive messages stay below this
constexpr std::uint64_t kStrayWakes = 4;  // signals and the like

bool is_same_place(const RankState& before, const RankState& after) {
  // A polling loop goes round within its function; its callers stand still.
  const auto place = [](const RankState& polled) {
    const auto& own = polled.own_frames;
    const auto loop =
        std::find_if(own.begin(), own.end(), [&](const Frame& frame) { return frame.function == polled.call; });
    return place_of(polled.wait == Wait::polling && loop != own.end() ? Frames{loop + 1, own.end()} : own, true);
  };
  return before.wait == after.wait && before.call == after.call && place(before) == place(after);
}

// A thread that sleeps until its peers answer, and has woken, has had an answer.
bool was_answered(const RankState& before, const RankState& after, Millis elapsed) {
  if (!before.sleep || !after.sleep || after.wait == Wait::rendezvous) return false;
  const auto timeout =
      std::min(before.sleep->timeout.value_or(Millis::max()), after.sleep->timeout.value_or(Millis::max()));
  const auto by_timer = static_cast<std::uint64_t>(2 * (elapsed / std::max(timeout, 1ms)));
  return timeout > 1ms && after.wakes > before.wakes + kStrayWakes + by_timer;
}

bool shows_movement(const RankState& before, const RankState& after, Millis elapsed) {
  if (before.shared_memory && after.shared_memory && *before.shared_memory != *after.shared_memory) return true;
  if (after.stopped || !(is_library_wait(before.wait) || before.wait == Wait::local_peer)) return false;
  return !is_same_place(before, after) || was_answered(before, after, elapsed);
}

}  // namespace

Millis sample_interval(const Policy& policy) { return std::clamp<Millis>(policy.hang_timeout / 10, 200ms, 2s); }
Millis poll_interval(const Policy& policy) { return std::clamp<Millis>(policy.hang_timeout / 6, 300ms, 15s); }

bool is_library_wait(Wait wait) {
  return wait == Wait::collective || wait == Wait::point_to_point || wait == Wait::rendezvous;
}

std::optional<Rates> RankTimeline::rates_since(Millis start) const {
  const auto rates_in = [&](const std::deque<Reading>& readings) -> std::optional<Rates> {
    const auto first =
        std::find_if(readings.begin(), readings.end(), [&](const Reading& reading) { return reading.time >= start; });
    if (first == readings.end() || first->time == readings.back().time) return std::nullopt;
    // Counters fall when a child leaves the rank, so only the rises are added up.
    Rates rates;
    const auto span = static_cast<double>((readings.back().time - first->time).count());
    for (auto before = first, after = first + 1; after != readings.end(); ++before, ++after) {
      rates.cpu += static_cast<double>(std::max(after->cpu - before->cpu, 0ms).count()) / span;
      rates.io += 1000 * static_cast<double>(std::max<std::int64_t>(after->io_bytes - before->io_bytes, 0)) / span;
    }
    return rates;
  };
  auto rates = rates_in(counters_);
  if (rates) rates->cpu = std::max(0.0, rates->cpu - rates_in(library_counters_).value_or(Rates{}).cpu);
  return rates;
}

const RankState& RankTimeline::last_state() const {
  static const RankState none;
  return polled ? *polled : none;
}

void Timelines::remember(std::deque<RankTimeline::Reading>& readings, const RankTimeline::Reading& reading) const {
  readings.push_back(reading);
  while (readings.front().time < reading.time - memory_) readings.pop_front();
}

void Timelines::add(Millis time, const Counters& sample) {
  for (const auto& counters : sample.ranks) {
    for (const auto connection : counters.opened) holders_[connection].insert(counters.rank);
  }
  for (const auto& counters : sample.ranks) {
    auto& rank = ranks_[counters.rank];
    rank.sampled_at = time;
    rank.has_torch = counters.has_torch;
    rank.has_cuda = counters.has_cuda;
    rank.memory_mib = counters.memory_mib;
    // A rank can launch only so many calls before the first of them must have ended.
    if (std::exchange(rank.nccl_calls, counters.nccl_calls) != counters.nccl_calls) last_traffic_ = last_moved_ = time;
    remember(rank.counters_, {.time = time, .cpu = counters.cpu, .io_bytes = counters.io_bytes});

    std::uint64_t bytes = 0;
    for (const auto& traffic : counters.traffic) {
      const auto holders = holders_.find(traffic.connection);
      const bool is_store = traffic.master_port && rank.has_torch;
      if (holders != holders_.end() && holders->second.size() > 1 && !is_store) bytes += traffic.bytes;
    }
    rank.traffic_.emplace_back(sample.interval, bytes);
    while (std::ssize(rank.traffic_) > std::max<std::int64_t>(2, kProfileLength / std::max(sample.interval, 1ms)))
      rank.traffic_.pop_front();
    const double chatter = rank.has_cuda ? kGpuJobChatter * static_cast<double>(sample.interval.count()) / 1000 : 0;
    if (static_cast<double>(bytes) > chatter) last_traffic_ = last_moved_ = time;
    for (const auto connection : counters.closed) {
      if (holders_[connection].erase(counters.rank); holders_[connection].empty()) holders_.erase(connection);
    }
  }
}

void Timelines::add(Millis time, const StackPoll& poll) {
  for (const auto& polled : poll.ranks) {
    auto& rank = ranks_[polled.rank];
    const bool comparable =
        rank.polled && !rank.polled->unreadable && !polled.unreadable && rank.polled_at >= last_traffic_;
    const auto& before = comparable ? *rank.polled : polled;
    const bool in_place = comparable && is_same_place(before, polled);
    if (comparable && shows_movement(before, polled, time - rank.polled_at)) last_moved_ = time;
    if (comparable && !in_place && rank.has_cuda && (before.wait == Wait::device || before.wait == Wait::indirect)) {
      // One rank that uses its GPU may be evaluating alone. Two are likely to be in step.
      const auto recent = [&](const auto& other) {
        return other.first != polled.rank && other.second >= rank.polled_at;
      };
      if (last_moved_ < time && std::any_of(stirred_at_.begin(), stirred_at_.end(), recent)) last_moved_ = time;
      stirred_at_[polled.rank] = time;
    }
    if (!in_place) rank.in_place_since = time;
    if (!in_place || !polled.sleep || polled.all_wakes != before.all_wakes) rank.asleep_since = time;
    remember(rank.library_counters_, {.time = time, .cpu = polled.library_cpu});
    rank.polled = polled;
    rank.polled_at = time;
  }
}

std::uint64_t Timelines::bytes_per_second() const {
  std::uint64_t rate = 0;
  for (const auto& [rank, state] : ranks_) {
    Millis span = 1ms;
    std::uint64_t total = 0;
    for (const auto& [interval, bytes] : state.traffic_) {
      span += interval;
      total += bytes;
    }
    rate += 1000 * total / span.count() / 2;  // both ends count them
  }
  return rate;
}

const RankTimeline& Timelines::of(Rank rank) const {
  static const RankTimeline unseen;
  const auto found = ranks_.find(rank);
  return found != ranks_.end() ? found->second : unseen;
}

RankSet Timelines::holders_of(Fingerprint connection) const {
  return holders_.contains(connection) ? holders_.at(connection) : RankSet{};
}

RankSet Timelines::peers_of(const RankState& polled) const {
  if (polled.peer) return {*polled.peer};
  if (!polled.sleep || is_library_wait(polled.wait)) return {};
  RankSet peers{polled.sleep->local_peers.begin(), polled.sleep->local_peers.end()};
  for (const auto connection : polled.sleep->connections) peers.merge(holders_of(connection));
  peers.erase(polled.rank);
  return peers;
}

}  // namespace rankwatch
