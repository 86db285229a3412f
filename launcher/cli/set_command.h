// `rankwatch set`.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

// Prints the run's settings from now on. Throws Error.
void set_command(const std::string& directory, const LookArguments& arguments, Millis timeout);

}  // namespace rankwatch
