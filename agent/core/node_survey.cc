#include "agent/core/node_survey.h"

#include "agent/core/preflight.h"
#include "agent/probes/gpu/amd_gpus.h"
#include "agent/probes/proc/foreign_ranks.h"
#include "agent/probes/proc/inventory.h"
#include "common/job_setup/nccl_settings.h"
#include "common/job_setup/observing.h"

namespace rankwatch {

Environment overlaid(Environment environment, const Environment& variables, const Environment& defaults) {
  for (const auto& [name, value] : variables) environment[name] = value;
  environment.insert(defaults.begin(), defaults.end());
  return environment;
}

NodeSurvey survey_node(const Prepare& order) {
  const auto environment = overlaid(own_environment(), order.variables, order.defaults);
  const auto search_path = variable_of(environment, "PATH") + ":" + own_variable("PATH");
  NodeSurvey found{.gpu_tool = find_program("nvidia-smi", search_path)};
  if (order.purpose == Purpose::attach) found.processes = foreign_processes();
  if (order.purpose == Purpose::watch) {
    auto command = order.tasks.front().command;
    if (auto path = find_program(command.front(), search_path, order.directory); !path.empty())
      command.front() = std::move(path);
    found.programs = {{.command = command, .environment = environment, .directory = order.directory}};
  }
  if (order.purpose != Purpose::run) return found;
  for (const auto& task : order.tasks) {
    auto& program = found.programs.emplace_back(
        Program{.environment = overlaid(environment, task.variables, {}), .directory = task.directory});
    program.environment["PWD"] = task.directory;
    if (task.command.empty()) continue;
    found.failure = check_command(task.command, task.directory, program.environment);
    if (found.failure) return found;
    if (!nccl_setting(program.environment, kNcclInterfaceVariable).empty())
      found.roles_with_nccl_interface.insert(static_cast<int>(found.programs.size()) - 1);
    program.command = resolve_command(task.command, task.directory, program.environment);
    turn_flight_recorder_on(program.environment, [&] { return torch_version(program); });
  }
  if (order.mpi != MpiMode::none || order.wants_one_world) found.mpi = plan_mpi(found.programs, order.mpi);
  if (order.wants_one_world && !found.mpi.alone.empty())
    found.failure =
        StartFailed{.what = "each rank would be rank 0 of 1: " + found.mpi.alone, .hint = "see `--mpi` in the manual"};
  found.nsys = find_program("nsys", search_path + ":/usr/local/cuda/bin");
  found.ras_address = nccl_setting(environment, "NCCL_RAS_ADDR");
  found.profiler = users_profiler(environment);
  found.amd_gpus = count_amd_gpus();
  return found;
}

}  // namespace rankwatch
