#include "diagnostics/rules/attached.h"

#include "common/base/strf.h"
#include "diagnostics/rules/hang.h"

namespace rankwatch {
namespace {

std::map<std::string, RankSet> unreadable_ranks(const Snapshot* snapshot) {
  std::map<std::string, RankSet> reasons;
  if (snapshot == nullptr) return reasons;
  for (const auto& [rank, own] : snapshot->ranks) {
    const auto& stacks = snapshot->processes_of(rank);
    const auto& reason = stacks.processes.empty() ? stacks.unreadable : stacks.processes.front().unreadable;
    if (!reason.empty()) reasons[reason].insert(rank);
  }
  return reasons;
}

}  // namespace

Verdict as_attached(const JobModel& model, Verdict verdict) {
  if (!model.launched || !model.lost_nodes.empty()) return verdict;
  const auto* snapshot = model.last_snapshot();
  const auto unreadable = unreadable_ranks(snapshot);
  const auto stall = find_stall(model);
  const auto watched = format_duration(model.now - model.launched_at);
  const bool is_still = model.now - model.timelines.last_moved() >= model.manifest.policy.hang_timeout;
  RankSet missing;
  for (Rank rank = 0; rank < model.world_size(); ++rank) {
    if (!model.running.contains(rank)) missing.insert(rank);
  }

  if (!missing.empty() && stall && stall->is_hang() && stall->suspects.empty()) {
    verdict = {
        .cause = Cause::unknown,
        .confidence = Confidence::possible,
        .summary = strf("all the ranks that were found wait, and {} {} not among them", name_ranks(missing),
                        missing.size() == 1 ? "is" : "are"),
        .advice =
            "Name every host of the job with -H. If you have, those ranks have ended: look at the end of their logs."};
  } else if (verdict.cause == Cause::none && is_still && !unreadable.empty()) {
    verdict = {.cause = Cause::unknown,
               .confidence = Confidence::possible,
               .summary = strf("no traffic passed between the ranks in {}, and without their stacks nothing says why",
                               watched),
               .advice = "Attach as root, or start the job with `rankwatch run`, which may read its own ranks."};
  } else if (verdict.cause == Cause::none) {
    const bool is_paused = is_still && stall && !stall->waiters.empty();
    verdict.summary =
        is_paused ? describe_pause(model, *stall)
                  : strf("no sign of trouble in {} of watching {}", watched, counted(model.running.size(), "rank"));
    verdict.confidence = is_paused ? Confidence::possible : Confidence::likely;
    std::erase(verdict.evidence, verdict.summary);
  }
  if (verdict.snapshot == 0 && snapshot != nullptr) verdict.snapshot = snapshot->asked.snapshot;
  if (!missing.empty()) verdict.evidence.push_back(strf("not running on these hosts: {}", name_ranks(missing)));
  for (const auto& [reason, ranks] : unreadable)
    verdict.evidence.push_back(strf("the stacks of {} could not be read: {}", name_ranks(ranks), reason));
  return verdict;
}

}  // namespace rankwatch
