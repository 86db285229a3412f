// The flight recorders' dump files show a collective that some ranks have begun, and others have not.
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
    awaited = call;
    waiters.insert(rank);
    absent.merge(situation.collectives->absent_from(*call));
  }
  std::erase_if(absent, [&](Rank rank) { return waiters.contains(rank); });
  // A rank that does not wait has no reason to dump.
  if (absent.empty() && std::ssize(model.calls.dumps) == model.layout.world_size() - 1 && situation.snapshot == nullptr)
    absent = model.layout.all_but(waiters);
  if (awaited == nullptr || (absent.empty() && first_timeout(situation) != nullptr)) return {};
  auto finding = waiting_finding(situation, Cause::hang, absent);
  add_citation(finding, {Dumped::kType});
  finding.details = details::AbsentInRecorders{waiters, awaited_call(*awaited)};
  return {finding};
}

}  // namespace rankwatch
