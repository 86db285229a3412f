// Ranks left without an error while the others still needed them.
#include <algorithm>

#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

using Sign = details::EarlyExit::Sign;

Findings finding_for(const Situation& situation, const RankSet& leavers, details::EarlyExit how) {
  if (leavers.empty()) return {};
  auto finding = waiting_finding(situation, Cause::early_exit, leavers);
  if (how.sign == Sign::launcher_saw_no_failure) finding.confidence = Confidence::possible;
  for (const Rank rank : leavers) {
    if (situation.model.run.ends.contains(rank)) add_citation(finding, cite(situation.model.run.ends.at(rank)));
  }
  finding.details = std::move(how);
  return {finding};
}

// All ranks but one lost a peer, and a launcher that names the first rank to fail has named another.
RankSet unblamed_leaver(const Situation& situation) {
  const auto& unblamed = situation.model.output.logs.unblamed;
  RankSet silent{unblamed.begin(), unblamed.end()};
  std::erase_if(silent, [&](Rank rank) { return situation.first_complaints.contains(rank); });
  auto others = std::ssize(situation.first_complaints);
  // Where the lines have no tags, each rank's complaint counts once among their repetitions.
  for (const auto& error : situation.errors) {
    if (situation.first_complaints.empty() && is_complaint(error.role) && error.event->is_uncaught)
      others += error.event->count;
  }
  const int least = situation.model.output.logs.states_world_size ? 1 : 2;
  return silent.size() == 1 && others >= std::max(least, situation.model.layout.world_size() - 1) ? silent : RankSet{};
}

}  // namespace

Findings rules::early_exit(const Situation& situation) {
  const auto leavers = situation.clean_exits();
  if (all_ranks_wait(situation))
    return finding_for(situation, situation.graph->awaited_among(leavers),
                       {Sign::others_wait, situation.stall->waiters});
  const auto first = std::find_if(situation.errors.begin(), situation.errors.end(), [&](const StandingError& error) {
    return is_complaint(error.role) && !surely_leads_outside(situation, error);
  });
  if (first == situation.errors.end() || situation.is_hung()) return {};
  if (!situation.model.coverage.exits) {
    // A stuck rank also lets the others time out. Only torchrun lists every rank that has failed or had to be stopped.
    const auto& output = situation.model.output;
    if (situation.has_error(MessageRole::timed_out) && (output.timed_out_calls.empty() || output.logs.failed.empty()))
      return {};
    auto findings = finding_for(situation, unblamed_leaver(situation), {Sign::launcher_saw_no_failure});
    for (auto& finding : findings) finding.line = quote(*first->event);
    return findings;
  }
  // The last rank of a job that has finished may fail to upload its result. That is not the others' doing.
  if (may_lead_outside(*first) && 2 * std::ssize(leavers) > situation.model.layout.world_size()) return {};
  return finding_for(situation, leavers, {Sign::others_failed, {*first->rank()}});
}

}  // namespace rankwatch
