// From the arguments of `run` to a job, without contacting any node.
#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/coordinator/job.h"

namespace rankwatch {

// Throws Error.
Job plan_job(const RunArguments& arguments);

// For the commands that visit the nodes without a job.
Job plan_visit(const RunArguments& arguments);

std::string text_plan(const Job& job);

}  // namespace rankwatch
