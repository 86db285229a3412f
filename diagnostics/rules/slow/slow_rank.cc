// A straggler is a rank that hardly ever waits, while the others often do.
#include <algorithm>
#include <cmath>
#include <utility>

#include "diagnostics/rules/rules.h"
#include "diagnostics/rules/slow/rounds.h"

namespace rankwatch {
namespace {

constexpr double kLeastGap = 0.15;  // in each single round
constexpr double kCrowdedShare = 0.25;

// The highest value among `ranks`, and the lowest among the rest.
std::pair<double, double> sides_of(const std::map<Rank, double>& values, const RankSet& ranks) {
  std::pair sides{0.0, 1.0};
  for (const auto& [rank, value] : values) {
    if (ranks.contains(rank)) sides.first = std::max(sides.first, value);
    if (!ranks.contains(rank)) sides.second = std::min(sides.second, value);
  }
  return sides;
}

// The ranks below the first wide gap in the shares of waiting, if they are at most half of all.
RankSet least_waiting(const Rounds& rounds) {
  std::vector<std::pair<double, Rank>> order;
  for (const auto& [rank, share] : mean_over(rounds, waiting_share)) order.emplace_back(share, rank);
  std::sort(order.begin(), order.end());
  RankSet slow;
  for (std::size_t count = 1; 2 * count <= order.size(); ++count) {
    slow.insert(order[count - 1].second);
    if (order[count].first - order[count - 1].first >= kTellingShare) return slow;
  }
  return {};
}

// Ranks that sit out a phase, as while one pipeline validates, never leave their wait. Beside a single busy rank they
// must be taking part, since data passes between ranks.
bool holds_in(const ProfileRound& round, const RankSet& slow) {
  const auto [most, least] = sides_of(mean_over({&round}, waiting_share), slow);
  return least - most >= kLeastGap && (slow.size() == 1 || least < 1);
}

// A server waits for its workers as a straggler's peers do, but in functions that the workers never run.
bool run_same_code(const Rounds& rounds, const RankSet& slow) {
  std::set<Fingerprint> of_slow;
  std::set<Fingerprint> of_others;
  for (const auto* round : rounds) {
    for (const auto& rank : round->ranks) {
      const bool is_slow = slow.contains(rank.summary.rank);
      (is_slow ? of_slow : of_others).insert(rank.innermost.begin(), rank.innermost.end());
      if (is_slow) of_slow.insert(rank.callers.begin(), rank.callers.end());
    }
  }
  return of_others.empty() ||
         std::any_of(of_others.begin(), of_others.end(), [&](Fingerprint one) { return of_slow.contains(one); });
}

// Where the first slow rank spends most time beyond what the others spend in the same function.
Frames costliest_place(const Rounds& rounds, const RankSet& slow) {
  std::map<std::string, double> extra;
  std::map<std::string, Place> best;
  for (const auto* round : rounds) {
    for (const auto& rank : round->ranks) {
      for (const auto& place : rank.summary.places) {
        if (place.frames.empty()) continue;
        const auto& function = place.frames.front().function;
        if (!slow.contains(rank.summary.rank))
          extra[function] -= place.count / static_cast<double>(round->ranks.size() - slow.size());
        if (rank.summary.rank != *slow.begin()) continue;
        extra[function] += place.count;
        if (place.count > best[function].count) best[function] = place;
      }
    }
  }
  const auto found = std::max_element(best.begin(), best.end(),
                                      [&](const auto& a, const auto& b) { return extra[a.first] < extra[b.first]; });
  return found != best.end() ? found->second.frames : Frames{};
}

Findings find_slow_rank(const Situation& /*situation*/, const Rounds& rounds) {
  const auto slow = least_waiting(rounds);
  const auto holds = [&](const ProfileRound* round) { return holds_in(*round, slow); };
  if (slow.empty() || !std::all_of(rounds.begin(), rounds.end(), holds) || !run_same_code(rounds, slow)) return {};
  const auto queued_share = [](const RankSummary& rank) {
    return static_cast<double>(rank.queued.count()) / kProfileLength.count();
  };
  const auto [own_queued, others_queued] = sides_of(mean_over(rounds, queued_share), slow);
  const auto [own_waiting, others_waiting] = sides_of(mean_over(rounds, waiting_share), slow);
  const auto samples =
      mean_over(rounds, [](const RankSummary& rank) { return static_cast<double>(rank.looks); }).at(*slow.begin());
  return {{.cause = Cause::straggler,
           .weight = kWeightOfStatus,
           .ranks = slow,
           .stack = {costliest_place(rounds, slow), *slow.begin()},
           .details = details::SlowRank{.own_waiting = own_waiting,
                                        .others_waiting = others_waiting,
                                        .without_processor = own_queued,
                                        .is_crowded = own_queued > kCrowdedShare && own_queued > 2 * others_queued,
                                        .samples = static_cast<int>(std::lround(samples * kRounds)),
                                        .last_round = rounds.back()->time}}};
}

}  // namespace

Findings rules::slow_rank(const Situation& situation) { return in_latest_rounds(situation, find_slow_rank); }

}  // namespace rankwatch
