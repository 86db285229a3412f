// How a run, its ranks and its GPUs stand. `state` is as run_state gives it.
#pragma once

#include <string>
#include <string_view>

#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

std::string text_status(const JobModel& model, const Verdict& verdict, const std::string& directory,
                        std::string_view state);

// In Prometheus's text format.
std::string prometheus_status(const JobModel& model, const Verdict& verdict, std::string_view state);

}  // namespace rankwatch
