#include "agent/core/node_survey.h"

#include "agent/core/preflight.h"
#include "agent/probes/gpu/amd_gpus.h"
#include "agent/probes/gpu/nccl_settings.h"
#include "agent/probes/proc/foreign_ranks.h"
#include "agent/probes/proc/inventory.h"

namespace rankwatch {
namespace {

// PyTorch has it off by default up to 2.10. From 2.8 on it warns of the older variable, which 2.7 and earlier need.
void turn_flight_recorder_on(Program& program) {
  constexpr auto kNewer = "TORCH_FR_BUFFER_SIZE";
  constexpr auto kOlder = "TORCH_NCCL_TRACE_BUFFER_SIZE";
  if (program.environment.contains(kNewer) || program.environment.contains(kOlder)) return;
  const auto version = split(variable_of(installed_software(program).facts, "package torch"), ".");
  const bool is_older = version.size() > 1 && version[0] == "2" && parse_number<int>(version[1]).value_or(0) < 8;
  program.environment[is_older ? kOlder : kNewer] = "2000";
}

}  // namespace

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
    turn_flight_recorder_on(program);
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
