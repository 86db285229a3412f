// PyTorch's flight recorders, or NCCL's own records, show a collective on which the ranks of a group disagree.
#include <algorithm>

#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/rules/hang/mismatch.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::recorded_mismatch(const Situation& situation) {
  using Source = details::Mismatch::Source;
  const bool was_noticed =
      std::any_of(situation.errors.begin(), situation.errors.end(),
                  [](const StandingError& error) { return error.event->cause() == Cause::collective_mismatch; });
  if (!situation.collectives ||
      !(all_ranks_wait(situation) || situation.has_complaints() || was_noticed || !situation.model.coverage.progress))
    return {};

  details::Mismatch mismatch{.source = Source::flight_recorders};
  auto sides = situation.collectives->first_mismatch();
  if (sides.empty()) {
    mismatch.source = Source::nccl;
    sides = NcclLedger{situation.model, situation.snapshot, nullptr}.mismatch();
    if (sides.empty()) sides = situation.nccl->mismatch();
  }
  if (sides.empty()) return {};
  for (const auto& [ranks, call] : sides) {
    const Rank first = *ranks.begin();
    const bool has_site = !own_frames(call.site).empty();
    auto stack = has_site ? ShownStack{call.site, first} : present_stack(situation, first);
    const bool waits_for_gpu =
        situation.model.timelines.of(first).has_cuda && !is_library_wait(library_wait(stack.frames, true).wait);
    // MPI lets the root of a small broadcast go on at once.
    const bool has_gone_on = call.finished && call.call.starts_with("MPI_");
    mismatch.sides.push_back({ranks, call, std::move(stack), has_site || !(waits_for_gpu || has_gone_on)});
  }
  auto finding = mismatch_finding(situation, std::move(mismatch), Confidence::certain, true);
  if (finding.cites.empty()) add_citation(finding, {Dumped::kType});
  return {finding};
}

}  // namespace rankwatch
