// Environment variables as data.
#pragma once

#include <map>
#include <string>

#include "common/base/text.h"

namespace rankwatch {

using Environment = std::map<std::string, std::string>;

Environment own_environment();

// Empty if unset.
std::string own_variable(const char* name);
std::string variable_of(const Environment& environment, const std::string& name);

// Such a variable's value is never stored.
bool looks_secret(std::string_view name, std::string_view value);

std::string own_host_name();

// Where execvp(3) would find `command` from `directory`. Where only a file without permission to execute exists, that
// is the answer, so that the caller can say what is wrong with it. Empty if there is none.
std::string find_program(const std::string& command, const std::string& search_path,
                         const std::string& directory = ".");

}  // namespace rankwatch
