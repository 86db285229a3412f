// What a log shows about the wait in which ranks timed out: their calls, the other ranks, and work that went on.
#pragma once

#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {

// Adds that to the advice, and to the evidence after its first line. It rewrites the summary if all ranks were in one
// call.
void add_account_of_timeout(const Subject& subject, Wording& wording);

}  // namespace rankwatch
