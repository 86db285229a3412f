#include "agent/observe/evidence_gaps.h"

#include <algorithm>

#include "agent/probes/proc/proc.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

constexpr Millis kFirstGap = 2s;
constexpr Millis kLastLook = 20min;

// The process of a rank that has NCCL loaded.
struct NcclProcess {
  Environment environment;  // as it was started
  bool has_torch = false;
  bool has_our_library = false;
};

// What the rank's sources have given so far.
struct Answers {
  std::optional<NcclReader::Totals> plugin;
  std::optional<Recorded> recorder;
};

std::optional<NcclProcess> nccl_process_of(const LocalJob& job, Rank rank) {
  auto processes = processes_by_rank(job);
  for (const auto& process : processes[rank]) {
    const auto maps = read_file(proc_path(process.pid, "maps")).value_or("");
    if (!contains_any(maps, {"/libnccl.so", "/librccl.so", "/libtorch_cuda.so"})) continue;
    return NcclProcess{variables_at_start(process.pid).value_or(Environment{}), contains(maps, "/libtorch"),
                       contains(maps, kInrankFile)};
  }
  return std::nullopt;
}

// Empty if the plugin works, or if nothing shows yet that it does not.
std::string why_without_plugin(const NcclProcess& process, const Answers& answers) {
  const auto profiler = variable_of(process.environment, kNcclProfilerVariable);
  if (answers.plugin) return {};
  if (profiler.empty())
    return "your own NCCL profiler cannot be run beside rankwatch's, or a script has unset NCCL_PROFILER_PLUGIN";
  if (profiler != kInrankFile) return "NCCL_PROFILER_PLUGIN is " + shortened(printable(profiler), 100);
  const bool has_used_nccl = answers.recorder && !answers.recorder->groups.empty();
  return has_used_nccl ? "NCCL is older than 2.24, or the program has changed NCCL_PROFILER_PLUGIN" : "";
}

std::string why_without_recorder(const NcclProcess& process, const Answers& answers) {
  if (!process.has_torch || !answers.plugin || answers.plugin->calls == 0 || !answers.recorder ||
      !answers.recorder->groups.empty())
    return {};
  if (!answers.recorder->has_dump) return "this version of PyTorch has no function for it that rankwatch knows";
  for (const auto* name : {"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}) {
    if (variable_of(process.environment, name) == "0") return strf("{} is 0", name);
  }
  return "the job calls NCCL without torch.distributed, or its PyTorch is 2.7 or older and needs "
         "`-x TORCH_NCCL_TRACE_BUFFER_SIZE=2000`";
}

Strings warnings_about(const NcclProcess& process, const Answers& answers) {
  if (!process.has_our_library) {
    return {
        "NCCL's calls will not be seen, since rankwatch's library is not loaded (--no-preload, or a script has "
        "replaced "
        "LD_PRELOAD). A hang on GPUs may be reported late, or without its rank"};
  }
  Strings warnings;
  if (const auto why = why_without_plugin(process, answers); !why.empty())
    warnings.push_back(strf("NCCL's calls will not be seen, since {}. A hang on GPUs may be reported late", why));
  if (const auto why = why_without_recorder(process, answers); !why.empty())
    warnings.push_back(strf("PyTorch's flight recorder has no calls, since {}. A mismatch will not get its line", why));
  if (answers.plugin && answers.plugin->lost_profiler) {
    warnings.push_back(
        strf("the NCCL profiler {} was not found, or has no interface that this NCCL and rankwatch share",
             printable(variable_of(process.environment, RANKWATCH_NEXT_PROFILER_VARIABLE))));
  }
  return warnings;
}

}  // namespace

void EvidenceGaps::check(const Counters& counters) {
  const auto on_gpu = std::find_if(counters.ranks.begin(), counters.ranks.end(), [&](const RankCounters& rank) {
    return rank.has_cuda || inrank_.nccl.totals_of(rank.rank);
  });
  if (on_gpu == counters.ranks.end() || is_looking_ || next_age_ > kLastLook) return;
  if (!on_gpu_since_) on_gpu_since_ = monotonic_now();
  if (monotonic_now() - *on_gpu_since_ < next_age_) return;
  next_age_ = std::max(2 * next_age_, kFirstGap);
  is_looking_ = true;
  // The plugin is read first, since a call reaches the recorder before it reaches NCCL.
  const auto had_calls = inrank_.nccl.totals_of(on_gpu->rank).value_or(NcclReader::Totals{}).calls > 0;
  inrank_.recorders.read(kDumpStatus, [this, rank = on_gpu->rank, had_calls](RecorderReader::Recorders recorders) {
    if (!had_calls && inrank_.nccl.totals_of(rank)) recorders.erase(rank);
    look_at(rank, recorders);
  });
}

void EvidenceGaps::look_at(Rank rank, const RecorderReader::Recorders& recorders) {
  Answers answers{.plugin = inrank_.nccl.totals_of(rank)};
  if (recorders.contains(rank)) answers.recorder = recorders.at(rank);
  if (answers.plugin && answers.recorder && !answers.recorder->groups.empty()) next_age_ = Millis::max();
  const auto look = [this, rank, answers, job = job_()]() -> Callback {
    const auto process = nccl_process_of(job, rank);
    return [this, warnings = process ? warnings_about(*process, answers) : Strings{}] {
      is_looking_ = false;
      for (const auto& text : warnings) {
        if (told_.insert(text).second) on_event_(Warning{text});
      }
    };
  };
  fail_soft_.in_background("looking for NCCL's records", look, [this](const std::string&) { is_looking_ = false; });
}

}  // namespace rankwatch
