#include "agent/gpu/health_watch.h"

#include "agent/probes/probe_protocol.h"
#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Millis kFirstReading = 300ms;  // a job that is over by then has not used a GPU
constexpr Millis kHungAfter = 20s;       // a sound driver may take seconds to start, or while contexts are torn down
constexpr Millis kToolInterval = 30s;    // nvidia-smi costs far more than NVML
constexpr Millis kXidRepeat = 30s;       // one fault can print hundreds of lines

}  // namespace

HealthWatch::HealthWatch(EventLoop& loop, Children& children, Sources sources, std::function<void(Event)> on_event)
    : loop_{loop},
      sources_{std::move(sources)},
      on_event_{std::move(on_event)},
      probe_{loop, children, sources_.probe},
      tool_{loop, children} {}

void HealthWatch::repeat(Millis interval) {
  repeats_ = true;
  first_tick_ = loop_.after(kFirstReading, [this] { ask(); });
  ticks_ = loop_.every(interval, [this] {
    if (asked_at_ && monotonic_now() - *asked_at_ >= kHungAfter) report_silence();
    ask();
  });
}

void HealthWatch::read(Millis deadline, Callback on_read) {
  // If the probe cannot start, ask() answers and drops all readers at once. So this one is added only afterwards.
  ask();
  const auto reader = readers_.insert(readers_.end(), {.on_read = std::move(on_read)});
  reader->deadline = loop_.after(asked_at_ ? deadline : 0ms, [this, reader] {
    const auto overdue = std::move(*reader);
    readers_.erase(reader);
    if (asked_at_) report_silence();
    overdue.on_read();
  });
}

void HealthWatch::stop() {
  first_tick_.reset();
  ticks_.reset();
  readers_.clear();
  probe_.stop();
}

void HealthWatch::ask() {
  std::vector<Xid> xids;
  for (const auto& line : kernel_log_.lines_with("NVRM: Xid")) {
    if (auto xid = parse_xid(line)) xids.push_back(std::move(*xid));
  }
  report(xids);
  if (asked_at_ || has_nothing_to_read_) return;
  const auto give_up = [this](const std::string& why) {
    probe_.stop();
    report(Health{.problem = why});
  };
  try {
    if (!probe_.is_started()) {
      probe_.start(
          {}, [this](const std::string& frame) { take(decode_gpu_reading(frame)); },
          [give_up] { give_up("the probe that reads NVML died"); });
    }
    probe_.send(probe_request(sources_.job()));
    asked_at_ = monotonic_now();
  } catch (const Error& error) {
    give_up(error.what());
  }
}

void HealthWatch::take(GpuReading reading) {
  report(reading.xids);
  if (!reading.has_nvml && reading.health.ports.empty() && sources_.tool.command.empty()) {
    has_nothing_to_read_ = true;
    probe_.stop();
  }
  if (!reading.has_nvml && !sources_.tool.command.empty()) {
    ask_tool(reading.health);
    return;
  }
  add_users(reading.health.state.gpus);
  report(std::move(reading.health));
}

// A rank may have a context on a GPU that it does not work on, most often GPU 0. NCCL knows the one that it does.
void HealthWatch::add_users(std::vector<Gpu>& gpus) {
  auto by_nccl = sources_.gpu_users();
  RankSet placed;
  for (const auto& gpu : gpus) placed.insert(by_nccl[gpu.uuid].begin(), by_nccl[gpu.uuid].end());
  for (auto& gpu : gpus) {
    auto& users = users_[gpu.uuid];
    const auto& sure = by_nccl[gpu.uuid];
    std::erase_if(users, [&](Rank rank) { return placed.contains(rank); });
    users.insert(sure.begin(), sure.end());
    for (auto& process : gpu.processes) {
      process.is_stray = process.rank && placed.contains(*process.rank) && !sure.contains(*process.rank);
      if (process.rank && !process.is_stray) users.insert(*process.rank);
    }
    gpu.ranks.assign(users.begin(), users.end());
  }
}

// A snapshot runs nvidia-smi itself, so during a run its readers are answered at once, without waiting for this call.
void HealthWatch::ask_tool(const Health& ports) {
  if (repeats_) {
    asked_at_.reset();
    for (const auto& reader : std::exchange(readers_, {})) reader.on_read();
    if (tool_asked_at_ && monotonic_now() - *tool_asked_at_ < kToolInterval) return;
  }
  tool_asked_at_ = monotonic_now();
  auto query = sources_.tool;
  query.command.insert(query.command.end(), {"-q", "-x"});
  tool_.run(query, false, kHungAfter, [this, health = ports](const CommandResult& result) mutable {
    health.xml = result.output;
    health.from_tool = true;
    if (!result.problem.empty()) health.problem = "nvidia-smi " + result.problem;
    health.driver_hung = result.problem.starts_with("did not answer");
    report(health);
  });
}

void HealthWatch::report(Health health) {
  asked_at_.reset();
  last_ = std::move(health);
  if (!has_nothing_to_read_) on_event_(last_);
  for (const auto& reader : std::exchange(readers_, {})) reader.on_read();
}

// A silent probe is not replaced: a second one would block in the same driver.
void HealthWatch::report_silence() {
  const auto silence = monotonic_now() - asked_at_.value_or(0ms);
  auto health = last_;
  health.problem = "NVML has not answered for " + format_duration(silence);
  health.driver_hung = silence >= kHungAfter;
  on_event_(health);
}

void HealthWatch::report(const std::vector<Xid>& xids) {
  for (const auto& xid : xids) {
    const auto [told, is_new] =
        xids_told_at_.try_emplace(strf("{} {} {}", xid.pci, xid.xid, xid.line.empty()), monotonic_now());
    if (!is_new && monotonic_now() - told->second < kXidRepeat) continue;
    told->second = monotonic_now();
    on_event_(xid);
  }
}

}  // namespace rankwatch
