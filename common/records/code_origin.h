// Tells the user's own code from the libraries under it, by where its files are.
#pragma once

#include <string_view>

#include "common/records/stacks.h"

namespace rankwatch {

// For a source file or a binary.
bool is_library_path(std::string_view path);
bool is_own_code(const Frame& frame);

}  // namespace rankwatch
