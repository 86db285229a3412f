// `rankwatch profile`.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

void profile_command(const std::string& directory, Format format);

}  // namespace rankwatch
