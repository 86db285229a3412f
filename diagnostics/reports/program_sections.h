// A verdict's source and variables, as sections of a report.
#pragma once

#include "diagnostics/reports/document.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// The culprit's source, and the variables that set it apart or else say most.
std::vector<Section> program_sections(const Verdict& verdict);
// The source where the other ranks are.
Section source_of_others(const Verdict& verdict);

}  // namespace rankwatch
