// By its log, NCCL began to set up a communicator and never finished, and the job made no step.
#include <algorithm>

#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::unfinished_init(const Situation& situation) {
  const auto& output = situation.model.output;
  const auto& inits = output.logs.unfinished_inits;
  const bool has_steps =
      std::any_of(output.files.begin(), output.files.end(), [](const auto& file) { return file.second.end.steps > 0; });
  if (inits.empty() || has_steps || first_timeout(situation) != nullptr) return {};
  auto finding = waiting_finding(situation, Cause::rendezvous, {});
  finding.confidence = Confidence::possible;
  finding.line = {inits.front(), output.logs.unfinished_init};
  finding.cites = {{LogsEnded::kType}};
  finding.details = details::UnfinishedInit{inits.size()};
  return {finding};
}

}  // namespace rankwatch
