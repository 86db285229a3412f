// Every rank has failed in a collective, and one of them timed out in another collective than all the others.
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/rules/hang/mismatch.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::different_tracebacks(const Situation& situation) {
  if (!may_trust_one_moment(situation)) return {};
  std::map<Rank, const StandingError*> firsts;
  for (const auto& error : situation.errors) {
    if (is_complaint(error.role) && error.rank() && error.traceback != nullptr) firsts.emplace(*error.rank(), &error);
  }
  RankGroups calls;
  for (const auto& [rank, error] : firsts) calls[library_wait(error->traceback->frames, true).call].insert(rank);
  const auto odd = odd_ones_of(calls);
  if (std::ssize(firsts) < situation.model.layout.world_size() || calls.size() != 2 || calls.contains("") ||
      odd.size() != 1)
    return {};
  const auto& shown = *firsts.at(*odd.begin());
  if (shown.role != MessageRole::timed_out || library_wait(shown.traceback->frames, true).wait != Wait::collective)
    return {};

  details::Mismatch mismatch{.source = details::Mismatch::Source::tracebacks};
  for (const auto& [call, ranks] : calls)
    mismatch.sides.push_back(
        {ranks, {.call = call}, {firsts.at(*ranks.begin())->traceback->frames, *ranks.begin()}, true});
  auto finding = mismatch_finding(situation, std::move(mismatch), Confidence::possible, false);
  finding.line = quote(*shown.event);
  return {finding};
}

}  // namespace rankwatch
