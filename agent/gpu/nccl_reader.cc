#include "agent/gpu/nccl_reader.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "agent/inrank/nccl_rings.h"
#include "agent/probes/proc/proc.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/records/gpus.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostFiles = 16;  // of one rank

template <typename Value>
Value read_value(const UniqueFd& file, std::size_t offset, std::size_t length = sizeof(Value)) {
  Value value{};
  const auto bytes = read_at(file.get(), offset, length);
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

std::size_t rings_in(const UniqueFd& file) {
  return std::min<std::size_t>(read_value<RingsHead>(file, 0).used, kMostCommunicators);
}

std::size_t place_of_ring(std::size_t index) { return offsetof(NcclRings, rings) + index * sizeof(Ring); }

template <std::size_t Size>
std::string name_in(const char (&name)[Size]) {
  return printable({name, ::strnlen(name, Size)});
}

NcclCall call_of(const RingEntry& entry) {
  NcclCall call{name_in(entry.call), static_cast<std::int64_t>(entry.count), name_in(entry.type)};
  if (call.type.starts_with("nccl")) call.type.erase(0, 4);
  if (is_one_of(call.call, {"Broadcast", "Scatter"})) call.call += strf(" from {}", entry.root);
  if (is_one_of(call.call, {"Reduce", "Gather"})) call.call += strf(" to {}", entry.root);
  return call;
}

Communicator communicator_of(const Ring& ring, std::size_t most) {
  Communicator result{.id = strf("{:016x}", ring.id),
                      .rank = ring.rank,
                      .size = ring.size,
                      .captured = ring.captured != 0,
                      .closed = ring.state == kRingClosed,
                      .has_more_peers = ring.has_more_peers != 0,
                      .is_running = ring.running > 0};
  if (ring.has_kernel_events != 0) result.begun = static_cast<std::int64_t>(ring.begun);
  for (const auto& peer : ring.peers) {
    if (peer.peer > 0) {
      result.peers.push_back({static_cast<int>(peer.peer - 1), static_cast<std::int64_t>(peer.sends),
                              static_cast<std::int64_t>(peer.receives), peer.running_sends > 0,
                              peer.running_receives > 0});
    }
  }
  const auto is_whole = [&](std::uint64_t sequence) {
    return ring.entries[sequence % kRingLength].sequence == sequence;
  };
  // A rank may have been stopped in the middle of an entry.
  const auto last = ring.launched == 0 || is_whole(ring.launched) ? ring.launched : ring.launched - 1;
  result.launched = static_cast<std::int64_t>(last);
  // The CPU may be far ahead, and the call that the GPU is in must be among those that are sent.
  if (result.begun && ring.begun <= last)
    most = std::min<std::size_t>(std::max(most, last - ring.begun + 2), kRingLength);
  for (auto sequence = last; sequence > 0 && last - sequence < most && is_whole(sequence); --sequence) {
    const auto call = call_of(ring.entries[sequence % kRingLength]);
    const auto kind = std::find(result.kinds.begin(), result.kinds.end(), call) - result.kinds.begin();
    if (kind == std::ssize(result.kinds)) result.kinds.push_back(call);
    result.recent.push_back(static_cast<int>(kind));
  }
  std::reverse(result.recent.begin(), result.recent.end());
  return result;
}

}  // namespace

void NcclReader::adopt(Rank rank, Pid pid, int descriptor) {
  auto file = open_memory_file(pid, descriptor, RANKWATCH_RINGS_NAME);
  if (!file) return;
  if (files_.count(rank) >= kMostFiles) files_.erase(files_.lower_bound(rank));
  writers_[file.get()] = pid;
  files_.emplace(rank, std::move(file));
}

void NcclReader::renumber(const std::function<std::optional<Rank>(Pid)>& rank_of) {
  for (auto& [old_rank, file] : std::exchange(files_, {})) {
    if (const auto rank = rank_of(writers_.at(file.get()))) files_.emplace(*rank, std::move(file));
  }
}

std::optional<NcclReader::Totals> NcclReader::totals_of(Rank rank) const {
  if (!files_.contains(rank)) return std::nullopt;
  Totals totals;
  for (auto [file, end] = files_.equal_range(rank); file != end; ++file) {
    const auto head = read_value<RingsHead>(file->second, 0);
    totals.calls += static_cast<std::int64_t>(head.calls);
    totals.has_kernel_events |= head.has_kernel_events != 0;
    totals.kernel_events += static_cast<std::int64_t>(head.kernel_events);
    totals.in_kernels += std::chrono::nanoseconds{head.kernel_ns};
    totals.lost_profiler |= head.lost_profiler != 0;
  }
  return totals;
}

std::vector<Communicator> NcclReader::communicators_of(Rank rank, std::size_t most) const {
  std::vector<Communicator> communicators;
  for (auto [file, end] = files_.equal_range(rank); file != end; ++file) {
    for (std::size_t index = rings_in(file->second); index-- > 0;) {
      const auto ring = read_value<Ring>(file->second, place_of_ring(index));
      if (ring.state >= kRingOpen && ring.id != 0) communicators.push_back(communicator_of(ring, most));
    }
  }
  return communicators;
}

std::map<std::string, RankSet> NcclReader::gpu_users() const {
  std::map<std::string, RankSet> users;
  for (const auto& [rank, file] : files_) {
    for (std::size_t index = rings_in(file); index-- > 0;) {
      const auto ring = read_value<Ring>(file, place_of_ring(index), offsetof(Ring, peers));
      users[gpu_uuid({reinterpret_cast<const char*>(ring.gpu), sizeof ring.gpu})].insert(rank);
    }
  }
  return users;
}

}  // namespace rankwatch
