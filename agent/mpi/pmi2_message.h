// PMI-2's messages: a length of six characters, then "cmd=NAME;KEY=VALUE;...", in which ";;" stands for a semicolon.
#pragma once

#include <optional>
#include <string>

#include "common/base/environment.h"

namespace rankwatch {

// Removes the first whole message from `bytes`. If its length cannot be read, all of `bytes` is dropped.
std::optional<Environment> take_pmi2_message(std::string& bytes);

std::string pmi2_message(const std::string& command, const Environment& fields);

}  // namespace rankwatch
