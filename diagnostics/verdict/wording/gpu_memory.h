// Why a GPU was full, by the sizes in PyTorch's error.
#pragma once

#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {

// Adds evidence and replaces the advice, unless the job's own tensors have filled the GPU or the line does not say.
void add_reason_for_full_gpu(Wording& wording, const std::string& line);

}  // namespace rankwatch
