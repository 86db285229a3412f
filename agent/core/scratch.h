// A run's private folders on a node, which go when it ends.
#pragma once

#include <string>

#include "common/wire/messages.h"

namespace rankwatch {

enum class Scratch { memory, disk };

// Throws Error.
std::string make_scratch(const Bootstrap& bootstrap, Scratch kind);

void remove_scratch(const Bootstrap& bootstrap);

}  // namespace rankwatch
