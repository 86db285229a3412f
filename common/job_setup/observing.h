// The variables that a job gets so that it can be observed, under `run` and `watch` alike.
#pragma once

#include <functional>

#include "common/base/spawn.h"
#include "common/job_setup/nccl_settings.h"

namespace rankwatch {

// Makes a process with this environment load the library of the bundle, and NCCL use it in front of the user's own
// profiler. `socket` names the agent's. Returns a warning if that cannot be done, else nothing.
std::optional<std::string> add_preloaded_library(Environment& environment, const std::string& bundle,
                                                 const std::string& socket, const UsersProfiler& profiler);

// Makes the library let this process and its descendants read the job, where Yama allows that only to ancestors.
void admit_reader(Environment& environment, pid_t reader);

// Empty if the program's Python has no PyTorch. It may wait on a dead file system.
std::string torch_version(const Program& program);

// If the user has chosen, it does nothing and asks for no version. An empty version counts as a recent one.
void turn_flight_recorder_on(Environment& environment, const std::function<std::string()>& find_version);

// The name of the abstract socket at which the preloaded library reaches its agent.
std::string inrank_socket_of(const std::string& run_id, int node);

}  // namespace rankwatch
