// Puts the ranked findings together as one verdict.
#pragma once

#include "diagnostics/verdict/decide.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

Verdict word_verdict(const Situation& situation, const std::vector<RankedFinding>& findings);

}  // namespace rankwatch
