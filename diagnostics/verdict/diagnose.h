// From the model to the verdict. It reads no clock, file or socket, so `run` and `report` agree.
#pragma once

#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

Verdict diagnose(const JobModel& model);

// What `run` exits with, once the job is stopping.
int exit_status_of(const JobModel& model, const Verdict& verdict);

}  // namespace rankwatch
