#include "launcher/watch/journal.h"

#include <algorithm>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/model/gpu_problems.h"
#include "diagnostics/reports/json_report.h"

namespace rankwatch {
namespace {

constexpr Millis kLongestGap = 2min;  // between the samples that are kept for the memory curve

}  // namespace

void Journal::record(Record record) {
  const auto node = record.node;
  model_.add(record);
  const auto* gpus = std::get_if<GpuState>(&record.event);
  if (const auto* snapshot = gpus != nullptr ? model_.snapshot(gpus->snapshot) : nullptr; snapshot != nullptr && node) {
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

// What a replay needs of the readings: the first, each change for the worse, those of a failure, and some for curves.
bool Journal::is_news(const Record& record) {
  const auto& health = std::get<Health>(record.event);
  auto problems = strf("{} {}", health.state.gpus.size(), health.driver_hung);
  for (const auto& gpu : health.state.gpus) problems += join(faults_since({}, gpu), ",");
  const Node node = record.node.value_or(0);
  const auto [kept, is_first] = health_kept_.try_emplace(node);
  if (!is_first && !model_.frozen && kept->second.second == problems &&
      record.time - kept->second.first < std::min(record.time / 10, kLongestGap))
    return false;
  kept->second = {record.time, problems};
  if (auto older = health_.extract(node); older && model_.frozen) held_.push_back(std::move(older.mapped()));
  return true;
}

bool Journal::is_worth_keeping(const Record& record) {
  const auto* sample = std::get_if<Counters>(&record.event);
  if (sample == nullptr) return false;
  auto& kept_at = sample_kept_at_[record.node.value_or(0)];
  const bool is_due = record.time - kept_at >= std::min(record.time / 10, kLongestGap);
  if (is_due) kept_at = record.time;
  return is_due || std::any_of(sample->ranks.begin(), sample->ranks.end(),
                               [](const RankCounters& rank) { return !rank.opened.empty() || !rank.closed.empty(); });
}

void Journal::release() {
  for (const auto& [node, record] : std::exchange(health_, {})) writer_.append(record);
  for (const auto& record : std::exchange(held_, {})) writer_.append(record);
}

}  // namespace rankwatch
