// What must be looked up in a node's files before its ranks can start.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/mpi/mpi_plan.h"
#include "common/job_setup/nccl_settings.h"

namespace rankwatch {

struct NodeSurvey {
  std::optional<StartFailed> failure;
  std::vector<Program> programs;  // by role; without a command if no rank here has it
  std::vector<ForeignProcess> processes;
  std::set<int> roles_with_nccl_interface;  // the user or the site has chosen one for these
  MpiPlan mpi;
  std::string gpu_tool;
  std::string nsys;
  std::string ras_address;  // NCCL_RAS_ADDR, if the user has set it
  UsersProfiler profiler;
  int amd_gpus = 0;
};

// May wait forever on a dead file system.
NodeSurvey survey_node(const Prepare& order);

// `variables` replace what is in `environment`; `defaults` yield to it.
Environment overlaid(Environment environment, const Environment& variables, const Environment& defaults);

}  // namespace rankwatch
