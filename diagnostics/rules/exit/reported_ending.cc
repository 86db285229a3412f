// A line says that a rank was killed, or that a library failed, but not why.
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::reported_ending(const Situation& situation) {
  return findings_of_errors(situation, [](const StandingError& error) {
    const bool names_no_rank =
        error.event->cause() == Cause::killed && !error.time && culprits_of(*error.event).empty();
    return error.role == MessageRole::cause && weight_of(error) >= kWeightOfEnding &&
           weight_of(error) < kWeightOfMention && !names_no_rank;
  });
}

}  // namespace rankwatch
