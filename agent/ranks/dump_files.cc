#include "agent/ranks/dump_files.h"

#include <sys/stat.h>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/records/flight_recorder.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLargestDump = 256 << 20;

}  // namespace

std::vector<Collective> dumped_collectives(const Environment& environment, const std::string& directory, Rank rank,
                                           std::time_t started) {
  const auto cache = variable_of(environment, "XDG_CACHE_HOME");
  const Strings prefixes{
      variable_of(environment, "TORCH_FR_DUMP_TEMP_FILE"), variable_of(environment, "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"),
      (cache.empty() ? variable_of(environment, "HOME") + "/.cache" : cache) + "/torch/comm_lib_trace_rank_",
      "/tmp/nccl_trace_rank_"};
  for (const auto& prefix : prefixes) {
    const auto path = strf("{}{}{}", prefix.starts_with('/') ? "" : directory + "/", prefix, rank);
    struct stat status {};
    if (prefix.empty() || ::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_mtime < started ||
        status.st_uid != ::geteuid())
      continue;
    try {
      return read_flight_recorder(read_file(path, kLargestDump).value_or(""));
    } catch (const Error&) {
      continue;  // the rank died while writing it
    }
  }
  return {};
}

void report_dump(FailSoft& fail_soft, const Program& program, Rank rank, std::time_t started,
                 const std::function<void(const Event&)>& on_event) {
  fail_soft.in_background("reading a flight recorder's dump", [=]() -> Callback {
    const Dumped dumped{rank, dumped_collectives(program.environment, program.directory, rank, started)};
    return [on_event, dumped] {
      if (!dumped.collectives.empty()) on_event(dumped);
    };
  });
}

}  // namespace rankwatch
