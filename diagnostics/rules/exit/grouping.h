// What the rules about errors and exits share: ranks that failed alike make one finding.
#pragma once

#include <functional>

#include "diagnostics/rules/finding.h"

namespace rankwatch {

// One finding for each kind among the standing errors that pass the test.
Findings findings_of_errors(const Situation& situation, const std::function<bool(const StandingError&)>& test);

// One finding for all complaints of that role. It names no culprit.
Findings findings_of_complaints(const Situation& situation, MessageRole role, int weight);

// One finding for each kind among the ranks that ended that way. `judge` gives the class, weight and confidence.
Findings findings_of_exits(const Situation& situation, Exit::How how, const std::function<Finding(const Exit&)>& judge);

// A failed connection or wait that no communication library raised. It may be about a server outside the job.
bool may_lead_outside(const StandingError& error);
// The same, where the rank would have said it otherwise about a peer: PyTorch has error types of its own for that.
bool surely_leads_outside(const Situation& situation, const StandingError& error);

// Its own weight, or that of the traceback which it explains.
int weight_of(const StandingError& error);

}  // namespace rankwatch
