// A line says that the launcher, or a process that it does not name, got a signal from outside.
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::reported_signal(const Situation& situation) {
  return findings_of_errors(situation, [](const StandingError& error) {
    return error.event->cause() == Cause::killed && weight_of(error) < kWeightOfMention && !error.time &&
           culprits_of(*error.event).empty();
  });
}

}  // namespace rankwatch
