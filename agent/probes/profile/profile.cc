#include "agent/probes/profile/profile.h"

#include <algorithm>
#include <deque>
#include <thread>

#include "agent/probes/profile/sampled_links.h"
#include "agent/probes/profile/sampled_rank.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

constexpr int kSlotsPerSocketTable = 5;

// At a fixed rate, all samples could hit the same phase of a step. So each slot has its own moment, which every node
// works out alike.
Millis moment_of(std::int64_t slot) {
  return slot * kProfileSlot + Millis{fingerprint(std::to_string(slot)) % kProfileSlot.count()};
}

// In the kernel's ticks, summed over the node's processors.
struct ProcessorTime {
  std::int64_t idle = 0;
  std::int64_t all = 0;
};

ProcessorTime processor_time() {
  constexpr std::size_t kIdle = 4;
  constexpr std::size_t kStolen = 8;
  const auto words = split(read_file("/proc/stat", 256).value_or(""), " \n");
  ProcessorTime time;
  for (std::size_t index = 1; index <= kStolen && index < words.size(); ++index) {
    const auto ticks = parse_number<std::int64_t>(words[index]).value_or(0);
    time.all += ticks;
    if (index == kIdle || index == kIdle + 1) time.idle += ticks;
  }
  return time;
}

}  // namespace

std::vector<RankStacks> take_profile(const Capture& capture) {
  Binaries binaries;
  std::deque<SampledRank> sampled;
  std::vector<SampledLinks> links;
  for (const auto& rank : capture.ranks)
    links.emplace_back(sampled.emplace_back(rank, capture.task.access, binaries).pid());

  const auto before = processor_time();
  const auto start = wall_clock_now() + capture.task.clock_offset;
  const auto to_monotonic = monotonic_now() - start;
  const std::int64_t first_slot = start / kProfileSlot + 1;
  // A job that ends takes its profile with it, unless the profile ends first.
  const auto has_ended = [&] {
    return std::any_of(sampled.begin(), sampled.end(), [](const SampledRank& rank) { return rank.has_ended(); });
  };
  for (int slot = 0; slot < kProfileSlots && !has_ended(); ++slot) {
    std::this_thread::sleep_for(moment_of(first_slot + slot) + to_monotonic - monotonic_now());
    for (auto& rank : sampled) rank.take_sample();
    if (slot % kSlotsPerSocketTable != 0) continue;
    const auto sockets = tcp_sockets();
    for (auto& rank : links) rank.look_at(sockets);
  }
  const auto after = processor_time();
  const auto processors = static_cast<int>(std::thread::hardware_concurrency());
  const auto ticks = std::max<std::int64_t>(after.all - before.all, 1);

  std::vector<RankStacks> ranks;
  for (std::size_t index = 0; index < sampled.size(); ++index) {
    auto& profile = *ranks.emplace_back(sampled[index].result()).profile;
    links[index].add_to(profile);
    profile.first_slot = first_slot;
    profile.processors = processors;
    profile.idle_processors = static_cast<int>((processors * (after.idle - before.idle) + ticks / 4) / ticks);
  }
  return ranks;
}

}  // namespace rankwatch
