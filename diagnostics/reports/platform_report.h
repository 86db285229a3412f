// The verdict in the forms that a scheduler or a batch script takes. docs/watch.md describes them.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// Lines of NAME=VALUE, which a shell can read: the class, whether a retry can help, and the hosts to leave out of it.
std::string retry_report(const JobModel& model, const Verdict& verdict);

// The class and the summary on one line, then the advice. Empty if nothing is wrong.
std::string short_report(const Verdict& verdict);

}  // namespace rankwatch
