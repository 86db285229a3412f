// What the rules about slowness share. Nothing that they find ever stops a job.
#pragma once

#include "diagnostics/rules/finding.h"

namespace rankwatch {

using Rounds = std::vector<const ProfileRound*>;

// A verdict needs so many rounds in a row.
constexpr std::size_t kRounds = 3;
// In the share of their time that ranks wait.
constexpr double kTellingShare = 0.30;

// The findings for the latest rounds. The newest may have caught the job's end, so the rounds before it count too.
Findings in_latest_rounds(const Situation& situation, Findings (*find)(const Situation&, const Rounds&));

// For each rank, the mean of a measure over the rounds.
std::map<Rank, double> mean_over(const Rounds& rounds, double (*measure)(const RankSummary&));
double waiting_share(const RankSummary& summary);

}  // namespace rankwatch
