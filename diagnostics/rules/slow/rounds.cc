#include "diagnostics/rules/slow/rounds.h"

#include <algorithm>

namespace rankwatch {

Findings in_latest_rounds(const Situation& situation, Findings (*find)(const Situation&, const Rounds&)) {
  const auto& all = situation.model.profiles.rounds;
  for (std::size_t skipped = 0; skipped < 2 && all.size() >= kRounds + skipped; ++skipped) {
    Rounds rounds;
    for (auto index = all.size() - kRounds - skipped; rounds.size() < kRounds; ++index) rounds.push_back(&all[index]);
    auto findings = find(situation, rounds);
    for (auto& finding : findings) {
      for (const auto* round : rounds) add_citation(finding, {ProfileSummary::kType, round->time});
      // In a job that has failed, its slowness is beside the point.
      if (!situation.exits.empty() && situation.model.run.was_stopped_for(StopCause::failure))
        finding.role = FindingRole::context;
      if (situation.has_complaints()) finding.role = FindingRole::context;
    }
    if (!findings.empty()) return findings;
  }
  return {};
}

std::map<Rank, double> mean_over(const Rounds& rounds, double (*measure)(const RankSummary&)) {
  std::map<Rank, double> means;
  for (const auto* round : rounds) {
    for (const auto& rank : round->ranks)
      means[rank.summary.rank] += measure(rank.summary) / static_cast<double>(rounds.size());
  }
  return means;
}

std::pair<double, double> sides_of(const std::map<Rank, double>& values, const RankSet& ranks) {
  std::pair sides{0.0, 1.0};
  for (const auto& [rank, value] : values) {
    if (ranks.contains(rank)) sides.first = std::max(sides.first, value);
    if (!ranks.contains(rank)) sides.second = std::min(sides.second, value);
  }
  return sides;
}

RankSet below_gap(const std::map<Rank, double>& values, double width) {
  std::vector<std::pair<double, Rank>> order;
  order.reserve(values.size());
  for (const auto& [rank, value] : values) order.emplace_back(value, rank);
  std::sort(order.begin(), order.end());
  RankSet below;
  for (std::size_t count = 1; 2 * count <= order.size(); ++count) {
    below.insert(order[count - 1].second);
    if (order[count].first - order[count - 1].first >= width) return below;
  }
  return {};
}

ExtraTime costliest_place(const Rounds& rounds, const RankSet& slow, bool by_line) {
  using Key = std::pair<std::string, int>;
  std::map<Key, double> extra;
  std::map<Key, Place> best;
  for (const auto* round : rounds) {
    for (const auto& rank : round->ranks) {
      for (const auto& place : rank.summary.places) {
        if (place.frames.empty()) continue;
        const Key key{place.frames.front().function, by_line ? place.frames.front().line : 0};
        const double share = place.count / static_cast<double>(rounds.size() * std::max(rank.summary.looks, 1));
        if (!slow.contains(rank.summary.rank))
          extra[key] -= share / static_cast<double>(round->ranks.size() - slow.size());
        if (rank.summary.rank != *slow.begin()) continue;
        extra[key] += share;
        if (place.count > best[key].count) best[key] = place;
      }
    }
  }
  const auto found = std::max_element(best.begin(), best.end(),
                                      [&](const auto& a, const auto& b) { return extra[a.first] < extra[b.first]; });
  return found != best.end() ? ExtraTime{found->second.frames, extra[found->first]} : ExtraTime{};
}

double waiting_share(const RankSummary& summary) {
  return static_cast<double>(summary.waiting) / std::max(summary.looks, 1);
}

}  // namespace rankwatch
