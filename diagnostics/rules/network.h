// Nodes whose agents answer us, but which cannot reach each other.
#pragma once

#include "diagnostics/evidence.h"
#include "diagnostics/verdict.h"

namespace rankwatch {

// `snapshot` may be null.
std::optional<Verdict> broken_link(const Evidence& evidence, const Snapshot* snapshot);

}  // namespace rankwatch
