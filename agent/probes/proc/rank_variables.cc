#include "agent/probes/proc/rank_variables.h"

#include <algorithm>
#include <array>

#include "common/base/rank_set.h"
#include "common/base/text.h"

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
    {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_GLOO_RENDEZVOUS_PORT"},
    {"JAX_PROCESS_ID", "JAX_NUM_PROCESSES", "JAX_COORDINATOR_ADDRESS"},
    {"RANK", "WORLD_SIZE", "MASTER_PORT"},
});

}  // namespace

std::optional<NumberedBy> number_in_variables(const Environment& variables,
                                              const std::vector<const Environment*>& inherited) {
  for (int nesting = kConventions.size(); nesting-- > 0;) {
    const auto& convention = kConventions.at(nesting);
    const auto is_inherited = [&](const Environment* other) {
      const auto is_same = [&](const char* name) { return variable_of(variables, name) == variable_of(*other, name); };
      return is_same(convention.rank) && is_same(convention.size) && is_same(kTorchrunWorkerVariable);
    };
    const int rank = parse_number<int>(variable_of(variables, convention.rank)).value_or(-1);
    if (rank < 0 || rank >= kMostRanks || std::any_of(inherited.begin(), inherited.end(), is_inherited)) continue;
    const int size = parse_number<int>(variable_of(variables, convention.size)).value_or(0);
    return NumberedBy{rank, std::clamp(size, 0, kMostRanks), nesting, variable_of(variables, convention.job)};
  }
  return std::nullopt;
}

Environment numbering_variables(Environment variables) {
  std::erase_if(variables, [](const auto& entry) {
    return !is_one_of(entry.first, {kTorchrunWorkerVariable, "LOCAL_RANK"}) &&
           std::none_of(kConventions.begin(), kConventions.end(), [&](const Convention& convention) {
             return is_one_of(entry.first, {convention.rank, convention.size, convention.job});
           });
  });
  return variables;
}

}  // namespace rankwatch
