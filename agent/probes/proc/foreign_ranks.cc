#include "agent/probes/proc/foreign_ranks.h"

#include <sys/stat.h>

#include <array>

#include "agent/probes/proc/proc.h"
#include "common/base/environment.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

struct Convention {
  const char* rank;
  const char* size;
  const char* job;
};

// Outermost launcher first.
constexpr auto kConventions = std::to_array<Convention>({
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_JOB_ID"},
    {"PMI_RANK", "PMI_SIZE", "PMI_JOBID"},
    {"PMIX_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"},
    {"RANK", "WORLD_SIZE", "MASTER_PORT"},
});

// Any user may read this, unlike /proc/PID/ns/net.
ino_t network_of(Pid pid) {
  struct stat status {};
  return ::stat(proc_path(pid, "net/dev").c_str(), &status) == 0 ? status.st_ino : 0;
}

Environment variables_in(const std::string& block) {
  Environment environment;
  for (const auto& entry : split(block, {"\0", 1}))
    environment.emplace(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  return environment;
}

}  // namespace

std::vector<ForeignProcess> foreign_processes() {
  std::vector<ForeignProcess> found;
  for (const auto& info : all_processes()) {
    if (info.is_dead() || info.name.starts_with("rankwatch")) continue;
    ForeignProcess process{.pid = info.pid,
                           .parent = info.parent,
                           .command = command_of(info.pid),
                           .in_container = network_of(info.pid) != network_of(::getpid())};
    const auto block = read_file(proc_path(info.pid, "environ"));
    const auto variables = variables_in(block.value_or(""));
    const auto number = [&](const char* name) { return parse_number<int>(variable_of(variables, name)); };
    for (int nesting = 0; nesting < std::ssize(kConventions); ++nesting) {
      const auto& convention = kConventions.at(nesting);
      if (!number(convention.rank)) continue;
      process.rank = number(convention.rank);
      process.nesting = nesting;
      process.world_size = number(convention.size).value_or(0);
      process.job = variable_of(variables, convention.job);
    }
    process.master_port = number("MASTER_PORT").value_or(0);
    if (!process.command.empty() && (process.rank || !block)) found.push_back(std::move(process));
  }
  return found;
}

}  // namespace rankwatch
