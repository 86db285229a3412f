// The result of `check`, for people. Its JSON is in json_report.h.
#pragma once

#include <string>

#include "diagnostics/check/check_result.h"

namespace rankwatch {

std::string text_check(const CheckResult& outcome);

}  // namespace rankwatch
