// What a mistyped command or option was probably meant to be.
#pragma once

#include "common/base/text.h"

namespace rankwatch {

// "; did you mean CHOICE?" for the nearest choice, or nothing if none is near.
std::string did_you_mean(const std::string& typed, const Strings& choices);

}  // namespace rankwatch
