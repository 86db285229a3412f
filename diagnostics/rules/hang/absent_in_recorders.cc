// The flight recorders' dump files show a collective that some ranks have begun and others have not, or that some have
// finished long ago and others have not.
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::absent_in_recorders(const Situation& situation) {
  const auto& model = situation.model;
  if (model.calls.dumps.empty() || !may_trust_one_moment(situation)) return {};
  RankSet waiters;
  RankSet absent;
  const Collective* awaited = nullptr;
  for (const auto& [rank, calls] : model.calls.dumps) {
    const auto* call = situation.collectives->pending(rank);
    if (call == nullptr) continue;
    auto missing = situation.collectives->absent_from(*call);
    std::erase_if(missing, [&](Rank one) { return situation.collectives->pending(one) != nullptr; });
    // Of several groups, the one to name is the one that lacks a rank.
    if (absent.empty()) awaited = call;
    waiters.insert(rank);
    absent.merge(missing);
  }
  // A rank that does not wait has no reason to dump.
  if (absent.empty() && std::ssize(model.calls.dumps) == model.layout.world_size() - 1 && situation.snapshot == nullptr)
    absent = model.layout.all_but(waiters);
  const bool lags = absent.empty() && situation.snapshot == nullptr && !situation.collectives->lagging().empty();
  if (lags) {
    absent = situation.collectives->lagging();
    awaited = situation.collectives->pending(*absent.begin());
    std::erase_if(waiters, [&](Rank rank) { return absent.contains(rank); });
  }
  if (awaited == nullptr || (absent.empty() && first_timeout(situation) != nullptr)) return {};
  auto finding = waiting_finding(situation, Cause::hang, absent);
  add_citation(finding, {Dumped::kType});
  finding.details = details::AbsentInRecorders{waiters, awaited_call(*awaited), lags};
  return {finding};
}

}  // namespace rankwatch
