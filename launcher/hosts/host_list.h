// Host lists, from -H, a host file or Slurm. docs/hosts.md gives the rules. All functions throw Error.
#pragma once

#include "common/base/environment.h"
#include "common/records/manifest.h"

namespace rankwatch {

// "n1:2,n[2-4]:2"
std::vector<Host> parse_host_list(std::string_view list);

// By host name, from Open MPI's `port=`.
using SshPorts = std::map<std::string, int>;

// `name` is for messages. Without `ports`, a port is an error.
std::vector<Host> parse_host_file(std::string_view bytes, const std::string& name, SshPorts* ports = nullptr);

std::vector<Host> read_host_file(const std::string& path, SshPorts* ports = nullptr);

// Empty outside an allocation.
std::vector<Host> slurm_hosts(const Environment& environment);

}  // namespace rankwatch
