// What the rules about slowness share. Nothing that they find ever stops a job.
#pragma once

#include "diagnostics/rules/finding.h"

namespace rankwatch {

using Rounds = std::vector<const ProfileRound*>;

// A verdict needs so many rounds in a row.
constexpr std::size_t kRounds = 3;
// In the share of their time that ranks wait.
constexpr double kTellingShare = 0.30;

// Below this many bytes a second, a link is slow even with no other to compare it with. Gigabit Ethernet is above it.
constexpr std::uint64_t kSlowestUsualLink = 100000000;

// The findings for the latest rounds. The newest may have caught the job's end, so the rounds before it count too.
Findings in_latest_rounds(const Situation& situation, Findings (*find)(const Situation&, const Rounds&));

// For each rank, the mean of a measure over the rounds.
std::map<Rank, double> mean_over(const Rounds& rounds, double (*measure)(const RankSummary&));
double waiting_share(const RankSummary& summary);

// The highest value among `ranks`, and the lowest among the rest.
std::pair<double, double> sides_of(const std::map<Rank, double>& values, const RankSet& ranks);
// The ranks below the first gap of that width between the values, if they are at most half of all.
RankSet below_gap(const std::map<Rank, double>& values, double width);

struct ExtraTime {
  Frames frames;
  double share = 0;
};
// Where the first slow rank spends most time beyond what the others spend in the same function, or on the same line.
ExtraTime costliest_place(const Rounds& rounds, const RankSet& slow, bool by_line);

}  // namespace rankwatch
