// `install DIR`: copies this program to DIR/rankwatch.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

// `arguments.out` is the folder. Throws Error.
int install_command(const RunArguments& arguments);

}  // namespace rankwatch
