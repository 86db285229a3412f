// The loss, or the norm of its gradient, is NaN step after step. The job may be training on.
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::not_a_number(const Situation& situation) {
  return findings_of_errors(situation, [](const StandingError& error) {
    return error.event->signature != nullptr && error.event->signature->repeats > 0;
  });
}

}  // namespace rankwatch
