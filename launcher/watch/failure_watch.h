// Gathers the evidence of a failure before the surviving ranks are stopped, and says when there is enough.
#pragma once

#include "common/base/event_loop.h"
#include "launcher/members/members.h"
#include "launcher/watch/snapshots.h"

namespace rankwatch {

class FailureWatch {
 public:
  // `answers` counts the nodes that have said whether they can start the job.
  FailureWatch(const Journal& journal, Members& fleet, std::function<std::size_t()> answers, Snapshots& snapshots,
               Callback on_snapshot)
      : journal_{journal},
        model_{journal.model()},
        fleet_{fleet},
        answers_{std::move(answers)},
        snapshots_{snapshots},
        on_snapshot_{std::move(on_snapshot)} {}

  // Call these after the record has been made.
  void on_dying(Node node, const Dying& dying);
  void on_watchdog_timeout();
  void on_failure();
  void on_renumbering() { failed_at_.reset(); }

  // Whether the job has failed, and waiting longer would tell no more.
  [[nodiscard]] bool has_learnt_enough() const;

 private:
  [[nodiscard]] bool has_recent_snapshot() const;
  [[nodiscard]] bool has_dying_rank() const;

  const Journal& journal_;
  const JobModel& model_;
  Members& fleet_;
  std::function<std::size_t()> answers_;
  Snapshots& snapshots_;
  Callback on_snapshot_;
  std::vector<Callback> held_;  // each releases a dying process
  std::optional<Millis> failed_at_;
};

}  // namespace rankwatch
