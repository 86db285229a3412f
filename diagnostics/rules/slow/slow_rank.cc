// A straggler is a rank that hardly ever waits, while the others often do.
#include <algorithm>
#include <utility>

#include "diagnostics/rules/rules.h"
#include "diagnostics/rules/slow/rounds.h"

namespace rankwatch {
namespace {

constexpr double kLeastGap = 0.15;  // in each single round
constexpr double kCrowdedShare = 0.25;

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

// Where all loaders are too slow, the one that started last stays behind, and the other ranks wait for its rank. A
// loader that is fast enough keeps batches ready, so its own rank never waits for it.
bool are_all_starved(const Rounds& rounds) {
  std::map<Rank, std::pair<int, int>> looks;  // starved, and all
  for (const auto* round : rounds) {
    for (const auto& rank : round->ranks) {
      looks[rank.summary.rank].first += rank.starved;
      looks[rank.summary.rank].second += rank.summary.looks;
    }
  }
  return std::all_of(looks.begin(), looks.end(),
                     [](const auto& rank) { return rank.second.first > kLeastGap * rank.second.second; });
}

Findings find_slow_rank(const Situation& situation, const Rounds& rounds) {
  // Python's frames do not show whether a rank waits for its GPU, as in `.item()`.
  if (situation.model.timelines.of(rounds.back()->ranks.front().summary.rank).has_cuda) return {};
  const auto slow = below_gap(mean_over(rounds, waiting_share), kTellingShare);
  const auto holds = [&](const ProfileRound* round) { return holds_in(*round, slow); };
  if (slow.empty() || !std::all_of(rounds.begin(), rounds.end(), holds) || !run_same_code(rounds, slow)) return {};
  if (are_all_starved(rounds)) return {};
  const auto queued_share = [](const RankSummary& rank) {
    return static_cast<double>(rank.queued.count()) / kProfileLength.count();
  };
  const auto [own_queued, others_queued] = sides_of(mean_over(rounds, queued_share), slow);
  const auto [own_waiting, others_waiting] = sides_of(mean_over(rounds, waiting_share), slow);
  return {{.cause = Cause::straggler,
           .weight = kWeightOfStatus,
           .ranks = slow,
           .stack = {costliest_place(rounds, slow, false).frames, *slow.begin()},
           .details = details::SlowRank{.own_waiting = own_waiting,
                                        .others_waiting = others_waiting,
                                        .without_processor = own_queued,
                                        .is_crowded = own_queued > kCrowdedShare && own_queued > 2 * others_queued}}};
}

}  // namespace

Findings rules::slow_rank(const Situation& situation) { return in_latest_rounds(situation, find_slow_rank); }

}  // namespace rankwatch
