// The shared libraries that a program would load.
#pragma once

#include "common/base/environment.h"
#include "common/base/text.h"

namespace rankwatch {

// Their paths, as the node's loader resolves them. It is empty for a program that needs no more than the C library.
Strings linked_libraries(const std::string& path, Environment environment);

}  // namespace rankwatch
