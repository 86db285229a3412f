// PyTorch's watchdogs timed out in different calls that have the same number.
#include "diagnostics/knowledge/names.h"
#include "diagnostics/rules/hang/mismatch.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::different_timeouts(const Situation& situation) {
  if (first_timeout(situation) == nullptr || !may_trust_one_moment(situation)) return {};
  const auto& lines = situation.model.output.timed_out_calls;
  std::map<std::int64_t, std::map<std::string, details::Mismatch::Side>> by_sequence;
  for (const auto& [rank, line] : lines) {
    auto call = *line.call;
    if (mentions_any(call.call, "watchdog-calls-between-two-ranks")) continue;
    if (is_listed(call.call, "watchdog-calls-with-unequal-inputs")) call.sizes.clear();
    auto& side = by_sequence[call.sequence][call.call + " " + call.sizes];
    side.call = call;
    side.ranks.insert(rank);
  }
  for (const auto& [sequence, sides] : by_sequence) {
    if (sides.size() < 2) continue;
    details::Mismatch mismatch{.source = details::Mismatch::Source::watchdogs};
    for (const auto& [name, side] : sides) mismatch.sides.push_back(side);
    auto finding = mismatch_finding(situation, std::move(mismatch), Confidence::likely, false);
    const auto& line = lines.at(*(finding.ranks.empty() ? sides.begin()->second.ranks : finding.ranks).begin());
    finding.line = {line.text, line.place};
    add_citation(finding, cite_line(line));
    return {finding};
  }
  return {};
}

}  // namespace rankwatch
