// Writes a file that is to be run.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

namespace rankwatch {

// The file gets its name only once it is whole, so a copy that runs stays as it is, and several processes may write it
// at once. False, with errno set, on failure.
[[nodiscard]] bool write_program(const std::string& path, std::string_view content, mode_t mode);

}  // namespace rankwatch
