#include "launcher/watch/journal.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/reports/json_report.h"

namespace rankwatch {
namespace {

constexpr Millis kLongestKeptGap = 2min;  // between the samples that are kept for the memory curve
constexpr Millis kLongestHold = 3min;

}  // namespace

void Journal::read_back(const std::string& directory) {
  const auto written_at = std::filesystem::last_write_time(directory + "/" + kEventsFile);
  read_records(directory, model_.manifest, [this](const Record& record) { model_.add(record); });
  const auto gap = std::chrono::duration_cast<Millis>(std::chrono::file_clock::now() - written_at);
  started_at_ = monotonic_now() - model_.run.latest - std::max(gap, 0ms);
}

void Journal::turn_back(std::optional<Millis> age) {
  earlier_time_.reset();
  if (age) earlier_time_ = std::max(now() - *age, model_.run.latest);
}

void Journal::record(Record record) {
  const auto node = record.node;
  // Every node sends the lines that its ranks are at.
  if (const auto* source = std::get_if<SourceLines>(&record.event);
      source != nullptr && model_.program.source.has_all_of(*source))
    return;
  model_.add(record);
  if (auto* poll = std::get_if<StackPoll>(&record.event)) add_states(*poll);
  const auto* gpus = std::get_if<GpuState>(&record.event);
  if (const auto* snapshot = gpus != nullptr ? model_.snapshots.find(gpus->snapshot) : nullptr;
      snapshot != nullptr && node) {
    writer_.replace(
        {.path = blob_file(gpus->snapshot, *node, "gpus.json"), .content = json_gpus(model_, *node, *snapshot)});
  }

  const auto& event = record.event;
  if (std::holds_alternative<Health>(event)) {
    add_health(std::move(record));
  } else if (std::holds_alternative<Counters>(event) || std::holds_alternative<StackPoll>(event)) {
    hold(std::move(record));
  } else {
    // These recur in a healthy job, and mean the same without the samples before them.
    if (!std::holds_alternative<ProfileSummary>(event) && !std::holds_alternative<LogRead>(event) &&
        !std::holds_alternative<Steps>(event) && !std::holds_alternative<SourceLines>(event))
      release();
    writer_.append(record);
  }
}

void Journal::hold(Record record) {
  const auto time = record.time;
  held_.push_back(std::move(record));
  // Movement is seen by comparing with the poll before.
  const auto& policy = model_.policy();
  const auto horizon = 2 * (poll_interval(policy) + sample_interval(policy));
  const auto moved = model_.timelines.last_moved();
  thin_out_before(moved - horizon);
  if (time <= moved + horizon) return;
  if (std::exchange(written_movement_, moved) != moved || !no_stall_at_ || time - *no_stall_at_ > horizon)
    return release();
  // A stall that begins now is judged by the rates over the last hang time-out.
  thin_out_before(time - std::min(policy.hang_timeout + horizon, kLongestHold));
}

void Journal::thin_out_before(Millis time) {
  for (; !held_.empty() && held_.front().time < time; held_.pop_front()) {
    if (is_worth_keeping(held_.front())) {
      write(std::move(held_.front()));
    } else if (const auto* sample = std::get_if<Counters>(&held_.front().event)) {
      dropped_.drop(*sample);
    }
  }
}

// Readers of the first release need these in place of the raw stacks.
void Journal::add_states(StackPoll& poll) const {
  for (const auto& rank : poll.stacks.ranks) {
    if (!model_.run.is_over()) poll.ranks.push_back(*model_.timelines.of(rank.rank).latest().state);
  }
}

// A replay needs the first reading, each one that changes a fault, those of a failure, and some more for its curves.
void Journal::add_health(Record record) {
  const auto& health = std::get<Health>(record.event);
  const Node node = record.node.value_or(0);
  const auto [kept, is_first] = health_kept_.try_emplace(node);
  const bool is_news = is_first || model_.run.is_over() || differ_in_faults(kept->second.second, health);
  if (!is_news && record.time - kept->second.first < std::min(record.time / 10, kLongestKeptGap)) {
    health_[node] = std::move(record);
    return;
  }
  kept->second = {record.time, health};
  if (!model_.run.is_over()) health_.erase(node);
  if (is_news) release();
  writer_.append(record);
}

bool Journal::is_worth_keeping(const Record& record) {
  if (const auto* poll = std::get_if<StackPoll>(&record.event)) {
    // It shows since when a rank has been where it still is.
    const auto begins_span = [&](const RankState& state) {
      const auto& timeline = model_.timelines.of(state.rank);
      return timeline.latest().from == record.time || timeline.asleep_since == record.time;
    };
    return record.time > model_.timelines.last_moved() &&
           std::any_of(poll->ranks.begin(), poll->ranks.end(), begins_span);
  }
  auto& kept_at = sample_kept_at_[record.node.value_or(0)];
  const bool is_due = record.time - kept_at >= std::min(record.time / 10, kLongestKeptGap);
  if (is_due) kept_at = record.time;
  return is_due;
}

void Journal::write(Record record) {
  if (auto* sample = std::get_if<Counters>(&record.event)) dropped_.complete(*sample);
  writer_.append(record);
}

void Journal::release() {
  for (const auto& [node, record] : std::exchange(health_, {})) writer_.append(record);
  for (auto& record : std::exchange(held_, {})) write(std::move(record));
}

}  // namespace rankwatch
