// Finds the source line of an instruction in a CPython code object's line table.
#pragma once

#include <string_view>

namespace rankwatch {

// `offset` is in bytes from the start of the bytecode. The first line if the table does not cover it.
int python_line(int minor, std::string_view table, int first_line, long offset);

}  // namespace rankwatch
