// The run's evidence, in memory and on disk.
//
// Samples and polls of a job that moves are of no use once it has been seen to move again, so most are never written.
// Those that a verdict can rest on always are.
#pragma once

#include <deque>

#include "common/records/run_writer.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {

class Journal {
 public:
  Journal(const std::string& directory, const Manifest& manifest, std::function<void(std::string)> on_failure,
          std::function<void()> prepare = {})
      : writer_{directory, manifest.policy, std::move(on_failure), std::move(prepare)}, model_{manifest} {}

  void record(std::optional<Node> node, Event event) {
    record({.time = now(), .node = node, .event = std::move(event)});
  }
  void record(Record record);
  // Hands the writer all that was held back.
  void release();

  [[nodiscard]] Millis now() const { return monotonic_now() - started_at_; }
  [[nodiscard]] const JobModel& model() const { return model_; }
  [[nodiscard]] RunWriter& writer() { return writer_; }

 private:
  void add_states(StackPoll& poll) const;
  [[nodiscard]] bool is_worth_keeping(const Record& record);
  [[nodiscard]] bool is_news(const Record& record);

  Millis started_at_ = monotonic_now();
  RunWriter writer_;
  JobModel model_;
  std::deque<Record> held_;
  std::map<Node, Millis> sample_kept_at_;
  std::map<Node, Record> health_;  // the latest, if it is not written
  std::map<Node, std::pair<Millis, Health>> health_kept_;
};

}  // namespace rankwatch
