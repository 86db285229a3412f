// How far a run and each of its ranks have come.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

// "starting", "running", "stopping" or "ended"; "interrupted" if it has not ended and no coordinator answers for it.
std::string_view run_state(const JobModel& model, bool is_live);

struct RankStatus {
  Rank rank = 0;
  std::string_view state;  // "starting", "running", "unreachable" or "ended"
  std::string description;
  std::optional<int> exit_status;
  // Of a running rank, with its children.
  std::optional<int> cpu_percent;
  std::optional<int> memory_mib;
  std::optional<std::int64_t> nccl_calls;
};

std::vector<RankStatus> rank_statuses(const JobModel& model);

}  // namespace rankwatch
