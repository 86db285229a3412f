// Adds to a verdict what the user's program shows: its source, its variables, its rare output and its locks.
#pragma once

#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// The verdict's stack and culprits are set already.
void add_program_evidence(Verdict& verdict, const Situation& situation);

}  // namespace rankwatch
