#include "diagnostics/model/time/time_totals.h"

#include <algorithm>
#include <numeric>

namespace rankwatch {
namespace {

// Of many ranks, some rank nearly always fetches a batch. That holds the job up only if it lasts.
constexpr std::size_t kRanksPerBriefInput = 8;

PlaceId place_in_slot(const RankSlots& rank, std::int64_t slot) {
  const auto index = slot - rank.first_slot;
  return index >= 0 && index < std::ssize(rank.places) ? rank.places[index] : static_cast<PlaceId>(Phase::starting);
}

// It returns false for a moment at which the job was starting or ending, or most of its ranks were not sampled.
bool add_moment(TimeTotals& totals, const ClassifiedRound& round, const std::vector<RankTotals*>& ranks,
                const PlaceTable& places, std::int64_t slot, double seconds) {
  const auto phase_of = [&](const RankSlots& rank, std::int64_t at) {
    return places.at(place_in_slot(rank, at)).phase;
  };
  std::array<std::size_t, kPhaseCount> counts{};
  const auto count_of = [&](Phase phase) -> auto& { return counts.at(static_cast<std::size_t>(phase)); };
  bool has_long_input = false;
  for (const auto& rank : round.ranks) {
    const auto phase = phase_of(rank, slot);
    ++count_of(phase);
    has_long_input |= phase == Phase::input && (phase_of(rank, slot - 1) == phase || phase_of(rank, slot + 1) == phase);
  }
  const auto seen = round.ranks.size() - count_of(Phase::starting);
  if (10 * seen < 9 * round.ranks.size()) return false;
  if (!has_long_input && count_of(Phase::input) * kRanksPerBriefInput < seen) count_of(Phase::input) = 0;
  const auto waiting = count_of(Phase::collective) + count_of(Phase::transfer);
  // The median of an even number of ranks lies between two of them.
  const auto twice = 2 * count_of(Phase::collective);
  const double lateness = waiting == seen || twice < seen ? 0 : twice == seen ? 0.5 : 1;
  totals.all_waiting += waiting == seen ? seconds : 0;
  totals.most_waiting += lateness * seconds;
  for (std::size_t phase = 0; phase < kPhaseCount; ++phase)
    totals.any_in.at(phase) += counts.at(phase) > 0 ? seconds : 0;
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    const auto place = place_in_slot(round.ranks[index], slot);
    const auto phase = places.at(place).phase;
    if (phase == Phase::starting) continue;
    ranks[index]->phases.at(static_cast<std::size_t>(phase)) += seconds;
    ranks[index]->places.add(place, seconds);
    if (lateness > 0 && phase == Phase::compute)
      totals.awaited_places.add(place, lateness * seconds / static_cast<double>(seen - waiting));
  }
  return true;
}

void add_links(TimeTotals& totals, const std::vector<Backlog>& backlogs, double seconds) {
  std::map<std::pair<Node, Node>, double> rates;
  for (const auto& backlog : backlogs)
    rates[{backlog.from, backlog.to}] += static_cast<double>(backlog.bytes_per_second);
  for (const auto& [ends, rate] : rates) {
    auto& link = totals.links[ends];
    link.seconds += seconds;
    link.measured += rate > 0 ? seconds : 0;
    link.bytes += rate * seconds;
  }
}

}  // namespace

void PlaceSeconds::add(PlaceId place, double seconds) {
  auto entry = std::lower_bound(entries_.begin(), entries_.end(), place,
                                [](const auto& one, PlaceId id) { return one.first < id; });
  if (entry == entries_.end() || entry->first != place) entry = entries_.insert(entry, {place, 0});
  entry->second += static_cast<float>(seconds);
}

double RankTotals::seconds() const { return std::max(std::accumulate(phases.begin(), phases.end(), 0.0), 1e-9); }

void TimeTotals::add(const ClassifiedRound& round, const PlaceTable& places, double round_seconds,
                     const std::function<bool(Millis)>& counts) {
  if (round.ranks.empty()) return;
  const auto& first = round.ranks.front();
  const auto end = first.first_slot + std::ssize(first.places);
  const double moment_seconds = round_seconds / kProfileSlots;
  std::vector<RankTotals*> own;
  for (const auto& rank : round.ranks) own.push_back(&ranks[rank.rank]);
  double added = 0;
  for (auto slot = first.first_slot; slot < end; ++slot) {
    const auto time = round.time - (end - slot) * kProfileSlot;
    if (!counts(time) || !add_moment(*this, round, own, places, slot, moment_seconds)) continue;
    if (moments++ == 0) from = time;
    until = time + kProfileSlot;
    added += moment_seconds;
  }
  if (added == 0) return;
  seconds += added;
  add_links(*this, round.backlogs, added);
  for (std::size_t index = 0; index < own.size(); ++index) {
    const auto& rank = round.ranks[index];
    own[index]->queued += rank.queued_share * added;
    own[index]->gpu_idle += rank.gpu_idle_share.value_or(0) * added;
    own[index]->gpu_seen += rank.gpu_idle_share ? added : 0;
    for (const auto& [place, count] : rank.helpers) helper_places.add(place, count * moment_seconds);
    if (index == 0 || rank.helpers.size() > latest.helpers.size()) latest = rank;
    has_kernel_events |= rank.has_kernel_events;
    has_transfers |= rank.has_transfers;
  }
  latest.places.clear();
}

void TimeTotals::add(const TimeTotals& other) {
  if (other.moments == 0) return;
  const auto add_phases = [](PhaseSeconds& to, const PhaseSeconds& more) {
    std::transform(to.begin(), to.end(), more.begin(), to.begin(), std::plus{});
  };
  const auto add_places = [](PlaceSeconds& to, const PlaceSeconds& more) {
    for (const auto& [place, time] : more) to.add(place, time);
  };
  if (moments == 0) from = other.from;
  until = other.until;
  moments += other.moments;
  seconds += other.seconds;
  all_waiting += other.all_waiting;
  most_waiting += other.most_waiting;
  add_phases(any_in, other.any_in);
  add_places(awaited_places, other.awaited_places);
  add_places(helper_places, other.helper_places);
  for (const auto& [rank, more] : other.ranks) {
    auto& own = ranks[rank];
    add_phases(own.phases, more.phases);
    add_places(own.places, more.places);
    own.queued += more.queued;
    own.gpu_idle += more.gpu_idle;
    own.gpu_seen += more.gpu_seen;
  }
  for (const auto& [ends, more] : other.links) {
    auto& own = links[ends];
    own = {own.seconds + more.seconds, own.measured + more.measured, own.bytes + more.bytes};
  }
  latest = other.latest;
  has_kernel_events |= other.has_kernel_events;
  has_transfers |= other.has_transfers;
}

}  // namespace rankwatch
