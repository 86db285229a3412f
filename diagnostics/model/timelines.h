// Whether the job moves, folded from samples and polls. docs/hangs.md gives the reasons for each test.
#pragma once

#include <deque>
#include <map>

#include "common/records/records.h"

namespace rankwatch {

// How often counters are read, and stacks of a quiet job.
Millis sample_interval(const Policy& policy);
Millis poll_interval(const Policy& policy);

struct Rates {
  double cpu = 0;  // in cores
  double io = 0;   // in bytes a second
};

class RankTimeline {
 public:
  // Over the time since `start`, as far as that is still remembered. Nothing if there are not two readings in it.
  [[nodiscard]] std::optional<Rates> rates_since(Millis start) const;
  // An empty one, if there is none.
  [[nodiscard]] const RankState& last_state() const;

  std::optional<RankState> polled;  // the latest
  Millis polled_at{};
  Millis sampled_at{};
  Millis in_place_since{};  // the same lines, with the same local variables
  Millis asleep_since{};    // no thread of the user's has woken either
  bool has_torch = false;
  bool has_cuda = false;
  std::int64_t memory_mib = 0;
  std::optional<std::int64_t> nccl_calls;

 private:
  friend class Timelines;
  struct Reading {
    Millis time{};
    Millis cpu{};
    std::int64_t io_bytes = 0;
  };
  std::deque<Reading> counters_;
  std::deque<Reading> library_counters_;
  std::deque<std::pair<Millis, std::uint64_t>> traffic_;  // each sample's interval and bytes
};

class Timelines {
 public:
  explicit Timelines(const Policy& policy) : memory_{policy.hang_timeout + 2 * poll_interval(policy)} {}

  void add(Millis time, const Counters& sample);
  void add(Millis time, const StackPoll& poll);
  // For what counts as movement without being seen here: the launch, a node's return.
  void restart(Millis time) { last_moved_ = std::max(last_moved_, time); }

  [[nodiscard]] Millis last_moved() const { return last_moved_; }
  [[nodiscard]] Millis last_traffic() const { return last_traffic_; }
  // Between ranks, over the last few samples.
  [[nodiscard]] std::uint64_t bytes_per_second() const;
  [[nodiscard]] const RankTimeline& of(Rank rank) const;
  [[nodiscard]] RankSet holders_of(Fingerprint connection) const;
  // The ranks that it is known to wait for: those that its call names, or that hold what it sleeps on.
  [[nodiscard]] RankSet peers_of(const RankState& polled) const;

 private:
  void remember(std::deque<RankTimeline::Reading>& readings, const RankTimeline::Reading& reading) const;

  Millis memory_;
  Millis last_moved_{};
  Millis last_traffic_{};
  std::map<Rank, RankTimeline> ranks_;
  std::map<Fingerprint, RankSet> holders_;
  std::map<Rank, Millis> stirred_at_;  // GPU ranks, when each last went from one doubtful wait to another
};

// In a call that returns only when other ranks do their part.
bool is_library_wait(Wait wait);

}  // namespace rankwatch
