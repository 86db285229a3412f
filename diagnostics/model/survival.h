// Which of the printed errors and messages the job has not survived.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

// In the order of their files and lines. Harmless lines and those that announce success are left out.
std::vector<const LogEvent*> unsurvived_events(const JobModel& model);

// The last line that says that the job has finished, or null.
const LogEvent* success_in(const JobModel& model);

// Whether the rank went on working after that time, by its traffic or by the steps that it printed.
bool worked_after(const JobModel& model, Rank rank, Millis time);

}  // namespace rankwatch
