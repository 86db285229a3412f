#include "common/base/strf.h"

#include <fmt/format.h>

namespace rankwatch {

std::string vstrf(fmt::string_view pattern, fmt::format_args arguments) { return fmt::vformat(pattern, arguments); }

}  // namespace rankwatch
