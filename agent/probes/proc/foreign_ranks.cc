#include "agent/probes/proc/foreign_ranks.h"

#include <sys/stat.h>

#include <array>

#include "agent/probes/proc/own_rank.h"
#include "agent/probes/proc/proc.h"
#include "agent/probes/proc/rank_variables.h"
#include "common/base/environment.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

// Any user may read this, unlike /proc/PID/ns/net.
ino_t network_of(Pid pid) {
  struct stat status {};
  return ::stat(proc_path(pid, "net/dev").c_str(), &status) == 0 ? status.st_ino : 0;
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
    const auto at_start = variables_at_start(info.pid);
    // Only Python is read for a number that it has got after its start, since there may be thousands of processes.
    const bool is_python = at_start && contains(read_link(proc_path(info.pid, "exe")), "/python");
    const auto variables =
        (is_python ? live_environment(info.pid) : std::nullopt).value_or(at_start.value_or(Environment{}));
    if (const auto number = number_in_variables(variables)) {
      process.rank = number->rank;
      process.nesting = number->nesting;
      process.world_size = number->world_size;
      process.job = number->job;
    }
    const auto group = is_python ? torch_group_of(info.pid) : std::nullopt;
    if (group && (process.rank != Rank{group->rank} || process.world_size != group->world_size)) {
      process.rank = group->rank;
      process.world_size = group->world_size;
      process.job = variable_of(variables, "MASTER_PORT");
    }
    process.is_in_group = group.has_value();
    // The command line of a spawned process does not name the script.
    if (group) process.parent_command = command_of(info.parent);
    process.master_port = parse_number<int>(variable_of(variables, "MASTER_PORT")).value_or(0);
    if (!process.command.empty() && (process.rank || !at_start)) found.push_back(std::move(process));
  }
  return found;
}

}  // namespace rankwatch
