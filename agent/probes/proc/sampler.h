// Reads the counters of a node's ranks. It disturbs nothing: no rank is stopped and no rank's memory is read.
#pragma once

#include <map>

#include "agent/probes/proc/job_processes.h"
#include "agent/probes/proc/socket_table.h"
#include "common/records/records.h"

namespace rankwatch {

class Sampler {
 public:
  // The ranks' own output is still part of RankCounters::io_bytes.
  Counters sample(const LocalJob& job);

 private:
  using Processes = std::map<Rank, std::vector<ProcessInfo>>;

  struct RankHistory {
    std::map<Fingerprint, std::uint64_t> connections;  // bytes so far
    std::int64_t socket_bytes = 0;
    bool has_torch = false;
    bool has_cuda = false;
    bool has_jax = false;
  };

  std::map<Rank, std::vector<TcpSocket>> sockets_by_rank(const Processes& processes);
  static void add_traffic(RankCounters& sample, RankHistory& history, const std::vector<TcpSocket>& sockets,
                          int master_port);

  std::map<std::uint64_t, std::optional<Rank>> socket_owners_;
  std::map<Rank, RankHistory> ranks_;
  Millis started_at_ = monotonic_now();
  Millis last_time_ = started_at_;
  Millis libraries_read_at_{};
};

}  // namespace rankwatch
