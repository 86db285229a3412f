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

double waiting_share(const RankSummary& summary) {
  return static_cast<double>(summary.waiting) / std::max(summary.looks, 1);
}

}  // namespace rankwatch
