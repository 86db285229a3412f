#include "agent/steps/step_meter.h"

#include <algorithm>

#include "agent/probes/native/memory.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostLogs = 256;
constexpr Millis kReadingInterval = 1s;
constexpr Millis kLongestReportInterval = 1min;

std::vector<CallRhythm::Call> calls_in(const UniqueFd& file, std::size_t log, std::uint64_t first, std::uint64_t end) {
  const auto now = monotonic_now();
  std::vector<CallRhythm::Call> calls;
  while (first < end) {
    const auto place = first % kLoggedCalls;
    const auto count = std::min(end - first, kLoggedCalls - place);
    const auto bytes =
        read_at(file.get(), log + offsetof(CallLog, calls) + place * sizeof(LoggedCall), count * sizeof(LoggedCall));
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(LoggedCall)) {
      const auto call = plain_at<LoggedCall>(bytes, at).value_or(LoggedCall{});
      const auto time = now - Millis{static_cast<int>(static_cast<unsigned>(now.count()) - call.milliseconds)};
      calls.push_back({calls.empty() ? time : std::max(time, calls.back().time), call.kind, call.elements});
    }
    first += count;
  }
  return calls;
}

}  // namespace

void StepMeter::adopt(Pid pid, int descriptor) {
  std::erase_if(logs_, [this](const auto& entry) { return entry.first != chosen_ && !read_process(entry.first); });
  auto file = open_memory_file(pid, descriptor, RANKWATCH_CALL_LOG_NAME);
  if (!file || logs_.size() >= kMostLogs) return;
  logs_[pid] = std::move(file);
  if (ticks_) return;
  ticks_ = loop_.every(kReadingInterval, [this] {
    const auto now = monotonic_now();
    choose_process();
    read_calls();
    report(!first_reported_at_ ||
           now - reported_at_ >= std::min((now - *first_reported_at_) / 16, kLongestReportInterval));
  });
}

void StepMeter::choose_process() {
  const auto job = job_();
  if (std::none_of(job.roots.begin(), job.roots.end(), [](const RankRoot& root) { return root.rank == 0; })) return;
  const auto is_of_first_rank = [&](Pid pid) {
    const auto root = root_above(pid, job);
    return root && root->rank == 0;
  };
  if (chosen_ != 0 && is_of_first_rank(chosen_)) return;
  for (const auto& [pid, file] : logs_) {
    if (!is_of_first_rank(pid)) continue;
    chosen_ = pid;
    sources_ = {};
    return;
  }
}

void StepMeter::read_calls() {
  if (!logs_.contains(chosen_)) return;
  const auto& file = logs_.at(chosen_);
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    auto& source = sources_[index];
    const auto end = std::max(Memory{file.get()}.pointer(index * sizeof(CallLog)), source.read);
    // The margin keeps the reading clear of the entries that the rank writes next.
    const auto first = std::max(source.read, end - std::min<std::uint64_t>(end, kLoggedCalls - kLoggedCalls / 8));
    const auto calls = calls_in(file, index * sizeof(CallLog), first, end);
    source.rhythm.add(calls, first - std::exchange(source.read, end));
  }
}

void StepMeter::report(bool is_due) {
  const auto now = monotonic_now();
  if (!is_due &&
      std::none_of(sources_.begin(), sources_.end(), [&](const Source& one) { return one.rhythm.has_paused(now); }))
    return;
  bool has_reported = false;
  for (auto& source : sources_) {
    const auto steps = source.rhythm.take(now);
    if (!steps || std::exchange(has_reported, true)) continue;
    reported_at_ = now;
    first_reported_at_ = first_reported_at_.value_or(now);
    on_event_(*steps);
  }
}

void StepMeter::flush() {
  read_calls();
  report(true);
}

void StepMeter::add(const std::vector<LoopCounter>& counters) {
  for (const auto& counter : counters) {
    if (const auto steps = loops_.add(counter, monotonic_now())) on_event_(*steps);
  }
}

}  // namespace rankwatch
