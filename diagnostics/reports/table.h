// A table of text.
#pragma once

#include "common/base/text.h"

namespace rankwatch {

// The first row is the heading. Columns without a value are left out. It begins with an empty line.
std::string table_of(const std::vector<Strings>& rows);

}  // namespace rankwatch
