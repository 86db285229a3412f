#include "diagnostics/reports/run_state.h"

namespace rankwatch {

std::string_view run_state(const JobModel& model, bool is_live) {
  const auto& run = model.run;
  if (run.phase == RunPhase::ended) return "ended";
  if (!is_live) return "interrupted";
  if (run.phase == RunPhase::stopping) return "stopping";
  return run.launched ? "running" : "starting";
}

std::vector<RankStatus> rank_statuses(const JobModel& model) {
  std::vector<RankStatus> states;
  for (Rank rank = 0; rank < model.layout.world_size(); ++rank) {
    const bool is_out_of_sight = model.run.ended || model.run.silent.contains(model.layout.node_of(rank));
    const auto* state = is_out_of_sight ? "unreachable" : model.layout.pids.contains(rank) ? "running" : "starting";
    auto& added = states.emplace_back(RankStatus{.rank = rank, .state = state, .description = state});
    const auto& timelines = model.timelines.of(rank);
    if (added.state != "running" || timelines.sampled_at == 0ms) continue;
    const auto rates = timelines.rates_since(timelines.sampled_at - 5 * sample_interval(model.manifest.policy));
    if (rates) added.cpu_percent = static_cast<int>(100 * rates->cpu);
    added.memory_mib = static_cast<int>(timelines.memory_mib);
    added.nccl_calls = timelines.nccl_calls;
  }
  for (const auto& [rank, seen] : model.run.ends) {
    const auto& end = seen.event;
    if (end.rank < 0 || end.rank >= model.layout.world_size()) continue;
    states[end.rank] = {.rank = end.rank,
                        .state = "ended",
                        .description = end.after_our_signal
                                           ? (end.is_found ? "stopped with the job" : "stopped by rankwatch")
                                       : end.signal == 0 ? end.status().describe()
                                                         : "killed by " + signal_name(end.signal),
                        .exit_status = end.status().shell_status()};
  }
  return states;
}

}  // namespace rankwatch
