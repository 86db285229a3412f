// What the calls in which PyTorch's watchdogs timed out say about a job that is known only from its log.
#pragma once

#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {

// Rewrites the summary and advice if all ranks were in one call. Adds advice if some waited in what may be a barrier.
void add_timed_out_call(const Subject& subject, Wording& wording);

}  // namespace rankwatch
