// `report`, `explain` and `compare`. They throw Error if there is no result.
#pragma once

#include <string>

#include "launcher/cli/arguments.h"

namespace rankwatch {

// The directory is up to date. `is_live` says that a coordinator has the run.
void report_command(const std::string& directory, const LookArguments& arguments, bool is_live = false);
void explain_command(const LookArguments& arguments);
void compare_command(const LookArguments& arguments);

}  // namespace rankwatch
