// A rank exited with a status other than 0, and nothing that it printed is a known error.
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::failed_exit(const Situation& situation) {
  return findings_of_exits(situation, Exit::How::status, [&](const Exit& exit) {
    Finding finding{.cause = Cause::unknown, .weight = kWeightOfStatus};
    for (const auto* stream : situation.model.output.streams_of(exit.rank)) {
      if (finding.line.text.empty()) finding.line.text = stream->last_line;
    }
    return finding;
  });
}

}  // namespace rankwatch
