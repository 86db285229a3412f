// The agent's view of the ranks' NCCL calls. It reads memory files, never a rank, so it cannot block.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/unique_fd.h"
#include "common/records/stacks.h"

namespace rankwatch {

class NcclReader {
 public:
  static constexpr std::size_t kPollCalls = 16;
  static constexpr std::size_t kAllCalls = SIZE_MAX;

  // Opens the ring buffers of NCCL calls that a process of the rank holds under that descriptor.
  void adopt(Rank rank, Pid pid, int descriptor);

  // Gives each process's buffers to the rank that it belongs to now, and closes those of the other processes.
  void renumber(const std::function<std::optional<Rank>(Pid)>& rank_of);

  struct Totals {
    std::int64_t calls = 0;
    bool has_kernel_events = false;
    std::int64_t kernel_events = 0;
    std::chrono::nanoseconds in_kernels{};
    bool lost_profiler = false;  // the user's own could not be loaded
  };
  // Nothing for a rank that has not used NCCL.
  [[nodiscard]] std::optional<Totals> totals_of(Rank rank) const;
  // The rank's communicators, each with its `most` latest collectives.
  [[nodiscard]] std::vector<Communicator> communicators_of(Rank rank, std::size_t most) const;
  // The ranks that use each GPU, by its UUID.
  [[nodiscard]] std::map<std::string, RankSet> gpu_users() const;

 private:
  std::multimap<Rank, UniqueFd> files_;
  std::map<int, Pid> writers_;  // by the file's descriptor
};

}  // namespace rankwatch
