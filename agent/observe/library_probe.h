// How to start a probe that loads the node's own libraries: the driver's, NCCL, PMIx.
#pragma once

#include <string>

#include "common/base/spawn.h"

namespace rankwatch {

// The probe finds those libraries where the rank would.
Program library_probe(const std::string& bundle, const std::string& role, const Program& rank);

}  // namespace rankwatch
