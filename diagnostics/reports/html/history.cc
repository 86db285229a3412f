#include "diagnostics/reports/html/history.h"

#include <algorithm>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/knowledge/xids.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostSpans = 240;
constexpr std::size_t kMostMoments = 200;
constexpr int kMostInARow = 3;

void merge(History::Curve::Span& span, const History::Curve::Span& other) {
  if (other.count == 0) return;
  span = span.count == 0 ? other
                         : History::Curve::Span{std::min(span.least, other.least), std::max(span.most, other.most),
                                                span.sum + other.sum, span.count + other.count};
}

}  // namespace

void History::Curve::add(Millis time, double value) {
  if (time < 0ms) return;
  for (; static_cast<std::size_t>(time / width) >= kMostSpans; width *= 2) {
    for (std::size_t index = 1; index < spans.size(); ++index) merge(spans[index / 2], std::exchange(spans[index], {}));
    spans.resize((spans.size() + 1) / 2);
  }
  spans.resize(std::max<std::size_t>(spans.size(), time / width + 1));
  merge(spans[time / width], {value, value, value, 1});
}

void History::note(Millis time, const std::string& kind, const std::string& text) {
  in_a_row_ = std::exchange(last_kind_, kind) == kind ? in_a_row_ + 1 : 0;
  if (in_a_row_ >= kMostInARow) return static_cast<void>(++moments.back().repeats);
  if (moments.size() >= kMostMoments) moments.erase(moments.begin() + kMostMoments / 2);
  moments.push_back({time, text});
}

void History::add(const Record& record, const Manifest& manifest) {
  const auto host = record.node ? manifest.nodes.at(*record.node).name() : "";
  const auto note = [&](const std::string& text) {
    this->note(record.time, std::to_string(record.event.index()), text);
  };
  const auto plot = [&](const char* title, std::optional<double> value) {
    if (value) curves[title].add(record.time, *value);
  };
  const auto plot_sample = [&](const Counters& sample) {
    for (const auto& rank : sample.ranks) {
      double bytes = 0;
      for (const auto& traffic : rank.traffic) bytes += static_cast<double>(traffic.bytes);
      plot("TCP traffic of a rank, KiB/s", bytes / 1.024 / static_cast<double>(std::max(sample.interval, 1ms).count()));
      plot("Memory of a rank, MiB", static_cast<double>(rank.memory_mib));
      const auto [time, cpu] = std::exchange(cpu_[rank.rank], {record.time, rank.cpu});
      if (time > 0ms && record.time > time && rank.cpu >= cpu)
        plot("CPU of a rank, %",
             100.0 * static_cast<double>((rank.cpu - cpu).count()) / static_cast<double>((record.time - time).count()));
    }
  };
  const auto plot_health = [&](const Health& health) {
    for (const auto& gpu : health.state.gpus) {
      plot("GPU load, %", gpu.utilization_percent);
      plot("GPU memory, MiB", gpu.memory_used_mib);
      plot("GPU power, W", gpu.power_watts);
    }
  };
  std::visit(Overloaded{plot_sample, plot_health, [&](const Launched&) { note("the ranks start"); },
                        [&](const StartFailed& event) { note(strf("{} cannot start: {}", host, event.what)); },
                        [&](const Dying& event) { note(strf("rank {} is about to die", event.rank)); },
                        [&](const RankEnded& event) {
                          note(strf("rank {} {}", event.rank,
                                    event.after_our_signal
                                        ? (event.is_found ? "is stopped with the job" : "is stopped by rankwatch")
                                        : event.status().describe()));
                        },
                        [&](const SnapshotAsked&) { note("stacks are taken"); },
                        [&](const Xid& event) { note(strf("{} reports {}", host, describe(event))); },
                        [&](const Limited&) { note("the limits on " + host + " change"); },
                        [&](const NodeSilent&) { note(host + " falls silent"); },
                        [&](const NodeBack&) { note(host + " is back"); },
                        [&](const NodeLost& event) { note(strf("{} is lost: {}", host, event.why)); },
                        [&](const Evicted&) { note("Slurm ends the job"); },
                        [&](const Stopping& event) {
                          note(event.cause == StopCause::finished ? "the job has finished" : "the job is told to stop");
                        },
                        [&](const Ended& event) { note(strf("the run ends with status {}", event.exit_status)); },
                        [](const auto&) {}},
             record.event);
}

}  // namespace rankwatch
