#include "diagnostics/model/timelines.h"

#include <fnmatch.h>

#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

constexpr double kGpuJobChatter = 1024;   // bytes a second: NCCL's keep-alive messages stay below this
constexpr std::uint64_t kStrayWakes = 4;  // from signals and the like
constexpr std::size_t kKeptSpans = 3;
constexpr Millis kLongestRasQuery = 6s;  // RAS waits five seconds for a rank that does not answer

// A rank that shares memory with others may wait for them in a loop of its own, such as `while flag[0] < step: pass`.
// It is then found on any line of that loop, while its variables and its callers stay the same.
bool may_poll_memory(const RankState& state) {
  return state.shared_memory && !state.own_frames.empty() &&
         (state.wait == Wait::none || state.wait == Wait::napping || state.wait == Wait::polling);
}

// A loop that polls an event is found now inside CUDA and now outside, and a stack does not always show the same call.
bool may_be_same_gpu_wait(const RankState& one, const RankState& other) {
  return one.wait == Wait::device && (other.wait == Wait::device || other.wait == Wait::indirect ||
                                      other.wait == Wait::none || other.call == one.call);
}

std::int64_t completed_calls(const RankState& state) {
  std::int64_t count = 0;
  for (const auto& group : state.groups) count += group.completed;
  return count;
}

// What the threads that waited for the GPU at both polls have used between them.
Millis spent_spinning(const RankState& before, const RankState& after) {
  Millis spent{};
  for (const auto& [tid, cpu] : after.spinning) {
    if (before.spinning.contains(tid)) spent += std::max(cpu - before.spinning.at(tid), 0ms);
  }
  return spent;
}

bool is_same_place(const RankState& before, const RankState& after) {
  if (before.has_request != after.has_request) return false;
  if (may_be_same_gpu_wait(before, after) || may_be_same_gpu_wait(after, before))
    return place_of(before.own_frames, true) == place_of(after.own_frames, true);
  if (!may_poll_memory(before) || !may_poll_memory(after))
    return before.wait == after.wait && before.call == after.call &&
           place_of(before.own_frames, true) == place_of(after.own_frames, true);
  auto frames = before.own_frames;
  frames.front().line = after.own_frames.front().line;
  return place_of(frames, true) == place_of(after.own_frames, true);
}

// A thread that sleeps until its peers answer, and has woken more often than its timer explains, has had an answer.
bool was_answered(const RankState& before, const RankState& after, Millis elapsed) {
  if (!before.sleep || !after.sleep || after.wait == Wait::rendezvous) return false;
  const auto timeout =
      std::min(before.sleep->timeout.value_or(Millis::max()), after.sleep->timeout.value_or(Millis::max()));
  const auto by_timer = static_cast<std::uint64_t>(2 * (elapsed / std::max(timeout, 1ms)));
  return timeout > 1ms && after.wakes > before.wakes + kStrayWakes + by_timer;
}

// A rank leaves a wait for other ranks only when they have done their part.
bool shows_movement(const RankState& before, const RankState& after, Millis elapsed) {
  if (before.shared_memory && after.shared_memory && *before.shared_memory != *after.shared_memory) return true;
  if (!before.groups.empty() && !after.groups.empty() && completed_calls(before) != completed_calls(after)) return true;
  if (after.stopped || !(is_library_wait(before.wait) || before.wait == Wait::local_peer)) return false;
  return !is_same_place(before, after) || was_answered(before, after, elapsed);
}

}  // namespace

Millis sample_interval(const Policy& policy) { return std::clamp<Millis>(policy.hang_timeout / 10, 200ms, 2s); }
Millis poll_interval(const Policy& policy) { return std::clamp<Millis>(policy.hang_timeout / 6, 300ms, 15s); }

bool is_in_expected_wait(const RankState& state, const Strings& globs) {
  if (globs.empty() || state.stopped) return false;
  const auto functions = split(state.functions, "\n");
  return std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) {
    return std::any_of(functions.begin(), functions.end(),
                       [&](const std::string& name) { return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
  });
}

void Timelines::adopt(const Policy& policy) {
  expected_waits_ = policy.expected_waits;
  memory_ = policy.hang_timeout + 2 * poll_interval(policy);
  delay_ = sample_interval(policy) * 3 / 2 + 500ms;
}

std::optional<Rates> RankTimeline::rates_since(Millis start) const {
  const auto rates_in = [&](const std::deque<Totals>& readings) -> std::optional<Rates> {
    const auto first =
        std::find_if(readings.begin(), readings.end(), [&](const Totals& reading) { return reading.time >= start; });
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
  auto rates = rates_in(totals_);
  if (rates) rates->cpu = std::max(0.0, rates->cpu - rates_in(library_totals_).value_or(Rates{}).cpu);
  return rates;
}

const Span& RankTimeline::latest() const {
  static const Span none{.state = std::make_shared<RankState>()};
  return spans.empty() ? none : spans.back();
}

void Timelines::remember(std::deque<RankTimeline::Totals>& readings, const RankTimeline::Totals& reading) const {
  readings.push_back(reading);
  while (readings.front().time < reading.time - memory_) readings.pop_front();
}

// PyTorch's store talks on the master port whether or not the job moves.
std::uint64_t Timelines::bytes_to_other_ranks(const RankCounters& counters) const {
  std::uint64_t bytes = 0;
  for (const auto& traffic : counters.traffic) {
    const bool is_store = traffic.master_port && counters.has_torch;
    if (!is_store && connections_.joins_ranks(traffic.connection)) bytes += traffic.bytes;
  }
  return bytes;
}

void Timelines::fold(Origin origin, const RasAsked& /*event*/) {
  ras_talks_until_ = origin.time + kLongestRasQuery + delay_;
}

void Timelines::fold(Origin origin, const RasAnswer& event) {
  if (!event.reply.empty()) ras_talks_until_ = origin.time + delay_;
}

void Timelines::add(Millis time, const Counters& counters) {
  if (counters.launcher_computes) launcher_computed_at_ = time;
  for (const auto& own : counters.ranks) {
    for (const auto end : own.opened) connections_.open(end, own.rank);
  }
  for (const auto& own : counters.ranks) {
    auto& rank = ranks_[own.rank];
    auto bytes = bytes_to_other_ranks(own);
    if (time < ras_talks_until_) rank.ras_bytes_ += static_cast<std::int64_t>(std::exchange(bytes, 0));
    const double chatter = own.has_cuda ? kGpuJobChatter * seconds_of(counters.interval) : 0;
    // A launch counts too, since a rank can launch only so many calls before the first of them must have ended.
    if (static_cast<double>(bytes) > chatter || rank.nccl_calls != own.nccl_calls)
      rank.last_traffic = last_traffic_ = last_moved_ = time;
    // Kernels also end when their communicator is aborted, so they are no traffic.
    if (std::exchange(rank.kernel_events_, own.nccl_kernel_events) != own.nccl_kernel_events) last_moved_ = time;
    rank.sampled_at = time;
    rank.has_torch = own.has_torch;
    rank.has_cuda = own.has_cuda;
    rank.memory_mib = own.memory_mib;
    rank.nccl_calls = own.nccl_calls;
    remember(rank.totals_, {.time = time, .cpu = own.cpu, .io_bytes = own.io_bytes - rank.ras_bytes_});
    rank.traffic_.emplace_back(counters.interval, bytes);
    while (std::ssize(rank.traffic_) > std::max<std::int64_t>(2, kProfileLength / std::max(counters.interval, 1ms)))
      rank.traffic_.pop_front();
    for (const auto connection : own.closed) connections_.close(connection, own.rank);
  }
}

// One rank that goes from one wait for its GPU to another may be evaluating alone. Two are likely to be in step.
void Timelines::note_change_of_gpu_wait(Millis time, Rank rank, Millis last_poll) {
  const auto is_recent = [&](const auto& other) { return other.first != rank && other.second >= last_poll; };
  if (last_moved_ < time && std::any_of(changed_gpu_wait_at_.begin(), changed_gpu_wait_at_.end(), is_recent))
    last_moved_ = time;
  changed_gpu_wait_at_[rank] = time;
}

void Timelines::add(Millis time, RankState state) {
  auto& rank = ranks_[state.rank];
  const auto last = rank.latest();
  const auto& before = *last.state;
  // A poll from before the last traffic says nothing about this stillness.
  const bool comparable = !rank.spans.empty() && !before.unreadable && !state.unreadable && last.until >= last_traffic_;
  const bool in_place = comparable && is_same_place(before, state);
  if (comparable && shows_movement(before, state, time - last.until)) last_moved_ = time;
  if (comparable && !in_place && rank.has_cuda && (before.wait == Wait::device || before.wait == Wait::indirect))
    note_change_of_gpu_wait(time, state.rank, last.until);
  if (!in_place || !state.sleep || state.all_wakes != before.all_wakes) rank.asleep_since = time;
  if (!in_place || (state.loop_state != before.loop_state && state.loop_state != 0 && before.loop_state != 0))
    rank.looped_at = time;
  const bool is_idle = (state.awaits_requests || state.may_await_requests) && !state.has_request;
  const bool is_excused = is_idle || is_in_expected_wait(state, expected_waits_);
  if (std::exchange(rank.was_excused_, is_excused) && !is_excused) rank.excused_until = time;
  rank.spinning_cpu_ += spent_spinning(before, state);
  remember(rank.library_totals_, {.time = time, .cpu = state.library_cpu + rank.spinning_cpu_});

  if (!in_place && rank.spans.size() == kKeptSpans) rank.spans.erase(rank.spans.begin());
  if (!in_place) rank.spans.push_back({.from = time});
  rank.spans.back().until = time;
  rank.spans.back().state = std::make_shared<const RankState>(std::move(state));
}

bool Timelines::outlived(Millis time, const RankSet& ranks) const {
  return last_traffic_ > time + delay_ &&
         std::all_of(ranks.begin(), ranks.end(), [&](Rank rank) { return of(rank).last_traffic > time + delay_; });
}

std::uint64_t Timelines::bytes_per_second() const {
  std::uint64_t rate = 0;
  for (const auto& [rank, timeline] : ranks_) {
    Millis span = 1ms;
    std::uint64_t total = 0;
    for (const auto& [interval, bytes] : timeline.traffic_) {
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

RankSet Timelines::holders_of(Fingerprint connection) const { return connections_.holders_of(connection); }

RankSet Timelines::peers_of(const RankState& state) const {
  if (state.peer) return {*state.peer};
  if (state.mpi) {
    RankSet peers;
    for (const auto& transfer : state.mpi->open) {
      if (!transfer.peer) return {};
      if (*transfer.peer != state.rank) peers.insert(*transfer.peer);
    }
    return peers;
  }
  if (!state.sleep || is_library_wait(state.wait)) return {};
  RankSet peers{state.sleep->local_peers.begin(), state.sleep->local_peers.end()};
  for (const auto connection : state.sleep->connections) peers.merge(holders_of(connection));
  peers.erase(state.rank);
  return peers;
}

}  // namespace rankwatch
