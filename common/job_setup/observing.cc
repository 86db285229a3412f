#include "common/job_setup/observing.h"

#include "agent/inrank/protocol.h"
#include "common/base/strf.h"
#include "common/job_setup/installed_software.h"
#include "common/wire/bundle.h"

namespace rankwatch {

std::optional<std::string> add_preloaded_library(Environment& environment, const std::string& bundle,
                                                 const std::string& socket, const UsersProfiler& profiler) {
  if (contains_any(bundle, {" ", ":"}))
    return "there will be no crash stacks: LD_PRELOAD cannot name a library in " + bundle;
  const auto append = [&](const char* name, const std::string& value) {
    environment[name] += (environment[name].empty() ? "" : ":") + value;
  };
  append("LD_PRELOAD", strf("{}/{}", bundle, kInrankFile));
  append("ASAN_OPTIONS", "verify_asan_link_order=0");  // or a sanitized program refuses to start
  environment[RANKWATCH_SOCKET_VARIABLE] = socket;
  if (!profiler.can_be_chained) return std::nullopt;
  if (!profiler.name.empty() && profiler.name != kInrankFile)
    environment[RANKWATCH_NEXT_PROFILER_VARIABLE] = profiler.name;
  // The plugin is given by its bare name, since NCCL 2.27 takes no path.
  environment[kNcclProfilerVariable] = kInrankFile;
  return std::nullopt;
}

std::string torch_version(const Program& program) {
  return variable_of(installed_software(program).facts, "package torch");
}

// PyTorch has it off by default up to 2.10. From 2.8 on it warns of the older variable, which 2.7 and earlier need.
void turn_flight_recorder_on(Environment& environment, const std::function<std::string()>& find_version) {
  constexpr auto kNewer = "TORCH_FR_BUFFER_SIZE";
  constexpr auto kOlder = "TORCH_NCCL_TRACE_BUFFER_SIZE";
  if (environment.contains(kNewer) || environment.contains(kOlder)) return;
  const auto version = split(find_version(), ".");
  const bool is_older = version.size() > 1 && version[0] == "2" && parse_number<int>(version[1]).value_or(0) < 8;
  environment[is_older ? kOlder : kNewer] = "2000";
}

void admit_reader(Environment& environment, pid_t reader) {
  environment[RANKWATCH_READER_VARIABLE] = std::to_string(reader);
}

std::string inrank_socket_of(const std::string& run_id, int node) {
  return strf("rankwatch-{}-ranks-{}", run_id, node);
}

}  // namespace rankwatch
