// Reports for people. Each ends in a line end.
#pragma once

#include "diagnostics/evidence.h"
#include "diagnostics/verdict.h"

namespace rankwatch {

// One screen, however large the job.
std::string text_report(const Evidence& evidence, const Verdict& verdict);

// Every thread and child process of the chosen ranks; of all if `ranks` is empty.
std::string text_stacks(const Evidence& evidence, const Snapshot& snapshot, const RankSet& ranks);

}  // namespace rankwatch
