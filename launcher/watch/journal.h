// The run's evidence, in memory and on disk.
//
// Samples and polls are of no use once the job has been seen to move again, or to compute with no rank waiting. So most
// are never written. Those that a verdict can rest on always are.
#pragma once

#include <deque>

#include "common/records/dropped_samples.h"
#include "common/records/run_writer.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {

class Journal {
 public:
  Journal(const std::string& directory, const Manifest& manifest, std::function<void(std::string)> on_failure,
          std::function<void()> prepare = {})
      : writer_{directory, manifest, std::move(on_failure), std::move(prepare)}, model_{manifest} {}

  // For a coordinator that takes a run over: folds its records, and sets the clock to the run's age. Throws Error.
  void read_back(const std::string& directory);
  // Until it is called with nothing, `now` is this long ago, but not before the last record.
  void turn_back(std::optional<Millis> age);

  void record(std::optional<Node> node, Event event) {
    record({.time = now(), .node = node, .event = std::move(event)});
  }
  void record(Record record);
  // Hands the writer all that was held back.
  void release();
  // The job is not stalled at this moment.
  void note_no_stall() { no_stall_at_ = now(); }

  [[nodiscard]] Millis now() const { return earlier_time_.value_or(monotonic_now() - started_at_); }
  [[nodiscard]] const JobModel& model() const { return model_; }
  [[nodiscard]] RunWriter& writer() { return writer_; }

 private:
  void add_states(StackPoll& poll) const;
  void add_health(Record record);
  void hold(Record record);
  void thin_out_before(Millis time);
  [[nodiscard]] bool is_worth_keeping(const Record& record);
  void write(Record record);

  Millis started_at_ = monotonic_now();
  std::optional<Millis> earlier_time_;
  RunWriter writer_;
  JobModel model_;
  std::deque<Record> held_;
  DroppedSamples dropped_;
  std::optional<Millis> no_stall_at_;
  Millis written_movement_{};  // the records that show it have been written
  std::map<Node, Millis> sample_kept_at_;
  std::map<Node, Record> health_;  // the latest, if it is not written
  std::map<Node, std::pair<Millis, Health>> health_kept_;
};

}  // namespace rankwatch
