// A line says that a scheduler ended the job.
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::reported_preemption(const Situation& situation) {
  return findings_of_errors(situation,
                            [](const StandingError& error) { return error.event->cause() == Cause::preempted; });
}

}  // namespace rankwatch
