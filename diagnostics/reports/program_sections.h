// A verdict's source and variables, as sections of a report.
#pragma once

#include "diagnostics/reports/document.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// The culprit's source, and the variables that set it apart or else say most, and the source where the others are.
std::vector<Section> program_sections(const Verdict& verdict);

}  // namespace rankwatch
