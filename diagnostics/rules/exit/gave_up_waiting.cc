// Ranks say that their wait for other ranks timed out.
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::gave_up_waiting(const Situation& situation) {
  return findings_of_complaints(situation, MessageRole::timed_out, kWeightOfStatus + 1);
}

}  // namespace rankwatch
