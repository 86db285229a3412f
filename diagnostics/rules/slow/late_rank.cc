// A rank comes last to the collectives on the GPUs, round after round: its own NCCL kernels are the shortest.
#include <algorithm>

#include "diagnostics/rules/rules.h"
#include "diagnostics/rules/slow/gpu_slowdown.h"

namespace rankwatch {
namespace {

// The GPUs' own clocks measure these shares, so a smaller gap counts than between samples of stacks.
constexpr double kTellingGpuShare = 0.15;

using Measure = std::optional<double> (*)(const ProfiledRank&);

std::optional<double> nccl_share_of(const ProfiledRank& rank) { return rank.nccl_share; }

std::optional<double> load_of(const ProfiledRank& rank) {
  return rank.gpu && rank.gpu->utilization_percent ? std::optional{*rank.gpu->utilization_percent / 100.0}
                                                   : std::nullopt;
}

// Empty unless every rank has the measure in every round.
std::map<Rank, double> means_of(const Rounds& rounds, Measure measure) {
  std::map<Rank, double> means;
  for (const auto* round : rounds) {
    for (const auto& rank : round->ranks) {
      const auto value = measure(rank);
      if (!value) return {};
      means[rank.summary.rank] += *value / static_cast<double>(rounds.size());
    }
  }
  return means;
}

double gap_in(const std::map<Rank, double>& values, const RankSet& late) {
  const auto [own, others] = sides_of(values, late);
  return values.empty() ? 0 : others - own;
}

Findings find_late_rank(const Situation& /*situation*/, const Rounds& rounds) {
  // A kernel that waits keeps its GPU busy. So without NCCL's events, a late host still shows by its GPU's lower load.
  const bool is_by_kernels = !means_of(rounds, nccl_share_of).empty();
  const auto measure = is_by_kernels ? nccl_share_of : load_of;
  const auto shares = means_of(rounds, measure);
  const auto late = below_gap(shares, is_by_kernels ? kTellingGpuShare : kTellingShare);
  const double gap = gap_in(shares, late);
  const auto holds = [&](const ProfileRound* round) { return gap_in(means_of({round}, measure), late) >= gap / 2; };
  if (late.empty() || !std::all_of(rounds.begin(), rounds.end(), holds)) return {};

  const auto slowdowns = gpu_slowdowns(rounds);
  const auto slowdown = slowdowns.find(*late.begin());
  const auto extra = costliest_place(rounds, late, true);
  const bool is_idle = gap_in(means_of(rounds, load_of), late) >= gap / 2;
  const bool is_gpu = !is_idle && (slowdown != slowdowns.end() || extra.share < gap / 2);
  if (!is_gpu && gap < kTellingShare) return {};
  const auto [own, others] = sides_of(shares, late);
  return {{.cause = Cause::straggler,
           .confidence = is_by_kernels ? Confidence::likely : Confidence::possible,
           .weight = kWeightOfStatus,
           .ranks = late,
           .stack = is_gpu ? ShownStack{} : ShownStack{extra.frames, *late.begin()},
           .details = details::LateRank{is_gpu, is_by_kernels, own, others,
                                        slowdown != slowdowns.end() ? slowdown->second : details::GpuSlowdown{}}}};
}

}  // namespace

Findings rules::late_rank(const Situation& situation) { return in_latest_rounds(situation, find_late_rank); }

}  // namespace rankwatch
