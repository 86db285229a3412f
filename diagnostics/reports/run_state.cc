#include "diagnostics/reports/run_state.h"

namespace rankwatch {

std::string_view run_state(const Evidence& evidence, bool is_live) {
  if (evidence.ended) return "ended";
  if (!is_live) return "interrupted";
  if (evidence.stopping) return "stopping";
  return evidence.launched ? "running" : "starting";
}

std::vector<RankState> rank_states(const Evidence& evidence) {
  std::vector<RankState> states;
  for (Rank rank = 0; rank < evidence.world_size(); ++rank) {
    const bool is_out_of_sight = evidence.ended || evidence.silent.contains(evidence.node_of(rank));
    const auto* state = is_out_of_sight ? "unreachable" : evidence.pids.contains(rank) ? "running" : "starting";
    auto& added = states.emplace_back(RankState{.rank = rank, .state = state, .description = state});
    const auto& motion = evidence.motion.of(rank);
    if (added.state != "running" || motion.sampled_at == 0ms) continue;
    const auto rates = motion.rates_since(motion.sampled_at - 5 * sample_interval(evidence.manifest.policy));
    if (rates) added.cpu_percent = static_cast<int>(100 * rates->cpu);
    added.memory_mib = static_cast<int>(motion.memory_mib);
    added.nccl_calls = motion.nccl_calls;
  }
  for (const auto& [time, node, end] : evidence.ends) {
    if (end.rank < 0 || end.rank >= evidence.world_size()) continue;
    states[end.rank] = {.rank = end.rank,
                        .state = "ended",
                        .description = end.after_our_signal ? "stopped by rankwatch"
                                       : end.signal == 0    ? end.status().describe()
                                                            : "killed by " + signal_name(end.signal),
                        .exit_status = end.status().shell_status()};
  }
  return states;
}

}  // namespace rankwatch
