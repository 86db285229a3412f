// What each rank did lately, and whether the job moves, from counters and polls of the stacks. docs/hangs.md gives the
// reasons for each test.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "common/records/records.h"
#include "diagnostics/model/connections.h"
#include "diagnostics/model/seen.h"

namespace rankwatch {

// How often counters are read, and how often the stacks of a quiet job are.
Millis sample_interval(const Policy& policy);
Millis poll_interval(const Policy& policy);

// Whether the rank is in a function that one of the globs matches.
bool is_in_expected_wait(const RankState& state, const Strings& globs);

struct Rates {
  double cpu = 0;  // in cores
  double io = 0;   // in bytes a second
};

// A time for which the polls found a rank on the same lines, with the same local variables.
struct Span {
  Millis from{};
  Millis until{};
  std::shared_ptr<const RankState> state;  // at its last poll
};

class RankTimeline {
 public:
  // Over the time since `start`, as far as that is still remembered. Nothing if there are not two readings in it.
  [[nodiscard]] std::optional<Rates> rates_since(Millis start) const;
  // The latest span. For a rank that was never polled, it has a blank state and no length.
  [[nodiscard]] const Span& latest() const;

  std::vector<Span> spans;  // the last few, oldest first
  Millis sampled_at{};
  Millis asleep_since{};  // no thread of the user's has woken since
  Millis last_traffic{};  // it exchanged data with another rank, or launched an NCCL call
  Millis looped_at{};     // it has not left its line since, and no variable has changed, in libraries either
  // It was in an expected wait, or idle between requests, until this poll.
  Millis excused_until{};
  bool has_torch = false;
  bool has_cuda = false;
  std::int64_t memory_mib = 0;
  std::optional<std::int64_t> nccl_calls;

 private:
  friend class Timelines;
  struct Totals {
    Millis time{};
    Millis cpu{};
    std::int64_t io_bytes = 0;
  };

  bool was_excused_ = false;
  std::int64_t ras_bytes_ = 0;
  std::optional<std::int64_t> kernel_events_;
  Millis spinning_cpu_{};
  std::deque<Totals> totals_;
  std::deque<Totals> library_totals_;
  std::deque<std::pair<Millis, std::uint64_t>> traffic_;  // each reading's interval and bytes
};

class Timelines {
 public:
  explicit Timelines(const Policy& policy) { adopt(policy); }

  void fold(Origin /*origin*/, const PolicyChanged& event) { adopt(event.policy); }

  void add(Millis time, const Counters& counters);
  void add(Millis time, RankState state);
  // The traffic with which NCCL's RAS answers our query is not the job's.
  void fold(Origin origin, const RasAsked& event);
  void fold(Origin origin, const RasAnswer& event);
  // For what counts as movement without being seen here: the launch, a rank's clean end, a node's return.
  void note_movement(Millis time) { last_moved_ = std::max(last_moved_, time); }

  [[nodiscard]] Millis last_moved() const { return last_moved_; }
  [[nodiscard]] Millis last_traffic() const { return last_traffic_; }
  [[nodiscard]] std::optional<Millis> launcher_computed_at() const { return launcher_computed_at_; }
  // Whether all of these ranks, or with none given the job, went on exchanging data after that time.
  [[nodiscard]] bool outlived(Millis time, const RankSet& ranks = {}) const;
  // Between ranks, over the last few readings.
  [[nodiscard]] std::uint64_t bytes_per_second() const;
  [[nodiscard]] const RankTimeline& of(Rank rank) const;
  [[nodiscard]] RankSet holders_of(Fingerprint connection) const;
  // The ranks that it is known to wait for: those that its call names, or that hold what it sleeps on.
  [[nodiscard]] RankSet peers_of(const RankState& state) const;

 private:
  void adopt(const Policy& policy);
  void remember(std::deque<RankTimeline::Totals>& readings, const RankTimeline::Totals& reading) const;
  std::uint64_t bytes_to_other_ranks(const RankCounters& counters) const;
  void note_change_of_gpu_wait(Millis time, Rank rank, Millis last_poll);

  Strings expected_waits_;
  Millis memory_{};
  Millis delay_{};  // by which a reading may report traffic late
  Millis last_moved_{};
  Millis last_traffic_{};
  std::optional<Millis> launcher_computed_at_;
  Millis ras_talks_until_{};
  std::map<Rank, RankTimeline> ranks_;
  Connections connections_;
  std::map<Rank, Millis> changed_gpu_wait_at_;
};

}  // namespace rankwatch
