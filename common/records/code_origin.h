// Tells the user's own code from the libraries under it, by where its files are.
#pragma once

#include <string_view>

#include "common/records/stacks.h"

namespace rankwatch {

// For a source file or a binary.
bool is_library_path(std::string_view path);
bool is_own_code(const Frame& frame);
// The same for a Python frame that no model has marked. `own_packages` are installed, and are the user's program.
bool is_own_python_file(std::string_view file, const Strings& own_packages);

// "pkg" for ".../site-packages/pkg/train.py" and for ".../site-packages/pkg.py"; empty for any other file.
std::string_view package_of(std::string_view file);

}  // namespace rankwatch
