#include "launcher/watch/journal.h"

#include <algorithm>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/reports/json_report.h"

namespace rankwatch {
namespace {

constexpr Millis kLongestKeptGap = 2min;  // between the samples that are kept for the memory curve

}  // namespace

void Journal::record(Record record) {
  const auto node = record.node;
  model_.add(record);
  if (auto* poll = std::get_if<StackPoll>(&record.event)) add_states(*poll);
  const auto* gpus = std::get_if<GpuState>(&record.event);
  if (const auto* snapshot = gpus != nullptr ? model_.snapshots.find(gpus->snapshot) : nullptr;
      snapshot != nullptr && node) {
    writer_.replace(
        {.path = blob_file(gpus->snapshot, *node, "gpus.json"), .content = json_gpus(model_, *node, *snapshot)});
  }

  if (std::holds_alternative<Health>(record.event) && !is_news(record)) {
    health_[node.value_or(0)] = std::move(record);
    return;
  }
  const bool is_routine =
      std::holds_alternative<Counters>(record.event) || std::holds_alternative<StackPoll>(record.event);
  const auto time = record.time;
  held_.push_back(std::move(record));
  // Movement is seen by comparing with the poll before.
  const auto& policy = model_.manifest.policy;
  const auto horizon = 2 * (poll_interval(policy) + sample_interval(policy));
  const auto moved = model_.timelines.last_moved();
  for (; !held_.empty() && held_.front().time < moved - horizon; held_.pop_front()) {
    if (is_worth_keeping(held_.front())) writer_.append(held_.front());
  }
  if (!is_routine || time > moved + horizon) release();
}

// Readers of the first release need these in place of the raw stacks.
void Journal::add_states(StackPoll& poll) const {
  for (const auto& rank : poll.stacks.ranks) {
    if (!model_.run.is_over()) poll.ranks.push_back(*model_.timelines.of(rank.rank).latest().state);
  }
}

// A replay needs the first reading, each one that changes a fault, those of a failure, and some more for its curves.
bool Journal::is_news(const Record& record) {
  const auto& health = std::get<Health>(record.event);
  const Node node = record.node.value_or(0);
  const auto [kept, is_first] = health_kept_.try_emplace(node);
  const bool is_due = record.time - kept->second.first >= std::min(record.time / 10, kLongestKeptGap);
  if (!is_first && !model_.run.is_over() && !is_due && !differ_in_faults(kept->second.second, health)) return false;
  kept->second = {record.time, health};
  if (auto older = health_.extract(node); older && model_.run.is_over()) held_.push_back(std::move(older.mapped()));
  return true;
}

bool Journal::is_worth_keeping(const Record& record) {
  const auto* sample = std::get_if<Counters>(&record.event);
  if (sample == nullptr) return false;
  auto& kept_at = sample_kept_at_[record.node.value_or(0)];
  const bool is_due = record.time - kept_at >= std::min(record.time / 10, kLongestKeptGap);
  if (is_due) kept_at = record.time;
  return is_due || std::any_of(sample->ranks.begin(), sample->ranks.end(),
                               [](const RankCounters& rank) { return !rank.opened.empty() || !rank.closed.empty(); });
}

void Journal::release() {
  for (const auto& [node, record] : std::exchange(health_, {})) writer_.append(record);
  for (const auto& record : std::exchange(held_, {})) writer_.append(record);
}

}  // namespace rankwatch
