// A GPU runs slower than the job's others of its model, by what NVML says.
#include <algorithm>

#include "diagnostics/rules/rules.h"
#include "diagnostics/rules/slow/gpu_slowdown.h"

namespace rankwatch {
namespace {

Findings find_throttled_gpu(const Situation& /*situation*/, const Rounds& rounds) {
  const auto slowdowns = gpu_slowdowns(rounds);
  if (slowdowns.empty()) return {};
  const auto& ranks = rounds.back()->ranks;
  const auto& first = slowdowns.begin()->second;
  // Where NCCL's events say who comes last, `late-rank` knows whether the GPU holds the job back.
  const bool has_shares =
      std::all_of(ranks.begin(), ranks.end(), [](const ProfiledRank& one) { return one.nccl_share; });
  const bool is_as_fast = first.own->clock_mhz && first.own->clock_mhz > first.usual.clock_mhz.value_or(0) * 9 / 10;
  const bool holds_job_back = !has_shares && !is_as_fast && 2 * slowdowns.size() <= ranks.size();
  Finding finding{.cause = Cause::straggler,
                  .role = holds_job_back ? FindingRole::cause : FindingRole::context,
                  .confidence = Confidence::possible,
                  .weight = kWeightOfStatus,
                  .details = details::ThrottledGpu{first}};
  for (const auto& [rank, slowdown] : slowdowns) finding.ranks.insert(rank);
  return {finding};
}

}  // namespace

Findings rules::throttled_gpu(const Situation& situation) { return in_latest_rounds(situation, find_throttled_gpu); }

}  // namespace rankwatch
