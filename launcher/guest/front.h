// The front process of `watch`: the command's parent. It only waits, and passes on signals and output. All else is left
// to its keeper, whose failure or death changes nothing for the command.
#pragma once

#include "launcher/guest/watch_arguments.h"

namespace rankwatch {

// Returns the exit status, or dies of the command's signal. If it cannot even start to watch, it becomes the command.
int watch_command(const WatchArguments& arguments);

}  // namespace rankwatch
