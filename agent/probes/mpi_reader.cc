#include "agent/probes/mpi_reader.h"

#include <algorithm>
#include <memory>
#include <set>

#include "agent/inrank/mpi_record.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr long kMostRequests = 256;
constexpr std::size_t kMostRecentTransfers = 32;

class MpiReader {
 public:
  MpiReader(const Memory& memory, const MpiRecord& record) : memory_{memory}, record_{record} {
    // The main thread is the one to show, unless only another is in a call.
    for (const auto& thread : record.threads) {
      const auto precedence = [](const MpiThread& one) { return std::pair{one.frame != 0, one.is_main != 0}; };
      if (precedence(thread) > precedence(*thread_)) thread_ = &thread;
    }
    const auto& latest = thread_->calls[0];
    is_in_call_ = thread_->owner != 0 && (thread_->frame != 0 || form_of(latest).polls != 0);
    if (is_in_call_ && form_of(latest).kind == kMpiWait) read_requests(latest);
  }

  [[nodiscard]] MpiCalls calls(bool with_recent) const {
    MpiCalls calls;
    const auto& form = form_of(thread_->calls[0]);
    if (is_in_call_) calls.call = form.name;
    if (is_in_call_ && form.kind <= kMpiExchange) add_transfer(calls.open, thread_->calls[0]);
    if (is_in_call_ && form.kind == kMpiExchange) add_transfer(calls.open, thread_->calls[1]);
    // MPI uses a request's handle again, so only its latest transfer counts.
    auto awaited = requests_;
    std::set<std::tuple<int, int, int, long>> kinds;
    for (auto number = record_.transfer_count; number > 0 && record_.transfer_count - number < kMpiTransfers;
         --number) {
      const auto& call = record_.transfers[(number - 1) % kMpiTransfers];
      if (awaited.erase(call.request) > 0) {
        add_transfer(calls.open, call);
      } else if (with_recent && calls.recent.size() < kMostRecentTransfers &&
                 kinds.emplace(call.is_send, call.peer, call.tag, call.communicator).second) {
        add_transfer(calls.recent, call);
      }
    }
    return calls;
  }

  // Each communicator starts with a call number 0, which shows that this rank is a member.
  void add_collectives(std::vector<Collective>& collectives) const {
    for (const auto& group : record_.communicators) {
      if (group.handle == 0 || group.size < 2) continue;
      const auto name = name_of(group);
      collectives.push_back({.group = name, .call = "its making", .finished = true});
      auto awaited = requests_;
      std::vector<Collective> latest;
      for (auto number = group.count; number > 0 && group.count - number < kMpiCollectives; --number) {
        const auto& call = group.collectives[number % kMpiCollectives];
        const bool is_current = is_in_call_ && thread_->sequence == number &&
                                form_of(thread_->calls[0]).kind > kMpiWait &&
                                thread_->calls[0].communicator == group.handle;
        auto& added = latest.emplace_back(collective_of(group, call));
        added.group = name;
        added.sequence = static_cast<std::int64_t>(number);
        added.finished = !is_current && awaited.erase(call.request) == 0;
      }
      collectives.insert(collectives.end(), latest.rbegin(), latest.rend());
    }
  }

 private:
  static const MpiForm& form_of(const MpiCall& call) {
    return kMpiForms[static_cast<unsigned>(call.function) % kMpiFunctions];
  }

  void read_requests(const MpiCall& wait) {
    const long count = form_of(wait).count == 0 ? 1 : std::min(wait.count, kMostRequests);
    for (long index = 0; index < count; ++index) {
      const long handle = record_.flavor == kMpich
                              ? memory_.read<int>(wait.request + index * sizeof(int)).value_or(0)
                              : memory_.read<long>(wait.request + index * sizeof(long)).value_or(0);
      if (handle != 0) requests_.insert(handle);
    }
  }

  [[nodiscard]] std::string name_of(const MpiCommunicator& group) const {
    if (&group == record_.communicators) return kMpiWorld;
    return strf("communicator {:06x}.{}", group.members_hash >> 40U, group.ordinal);
  }

  [[nodiscard]] std::optional<Rank> world_rank(const MpiCommunicator& group, int rank) const {
    if (rank < 0 || rank >= group.size) return std::nullopt;
    const auto members = reinterpret_cast<Address>(group.members);
    const auto found = members == 0 ? std::optional{rank} : memory_.read<int>(members + rank * sizeof(int));
    return found >= 0 && found < kMostRanks ? std::optional<Rank>{*found} : std::nullopt;
  }

  void add_transfer(std::vector<MpiTransfer>& transfers, const MpiCall& call) const {
    const int no_peer = record_.flavor == kMpich ? -1 : -2;  // MPI_PROC_NULL
    if (call.peer == no_peer) return;
    auto& added = transfers.emplace_back(MpiTransfer{.is_send = call.is_send != 0, .count = call.count});
    if (call.tag >= 0) added.tag = call.tag;
    for (const auto& group : record_.communicators) {
      if (group.handle == 0 || group.handle != call.communicator) continue;
      added.peer = world_rank(group, call.peer);
      added.communicator = name_of(group);
    }
  }

  // Only a reduction must have the same count on all ranks.
  [[nodiscard]] Collective collective_of(const MpiCommunicator& group, const MpiCall& call) const {
    const auto& form = form_of(call);
    Collective collective{.call = form.name};
    const auto name = lower_case(form.name);
    if (contains_any(name, {"reduce", "scan"}) && form.count != 0) collective.sizes = strf("[{}]", call.count);
    if (const auto root = form.peer != 0 ? world_rank(group, call.peer) : std::nullopt)
      collective.call += strf(" {} {}", contains_any(name, {"bcast", "scatter"}) ? "from" : "to", *root);
    return collective;
  }

  Memory memory_;
  const MpiRecord& record_;
  const MpiThread* thread_ = record_.threads;
  bool is_in_call_ = false;
  std::set<long> requests_;  // that it waits for
};

}  // namespace

void add_mpi_calls(RankStacks& rank, const Memory& memory, Address record, bool is_snapshot) {
  const auto flavor = memory.read<int>(record).value_or(kMpiNotSeen);
  if (flavor != kOpenMpi && flavor != kMpich) return;
  const auto bytes = memory.bytes(record, sizeof(MpiRecord));
  if (bytes.size() != sizeof(MpiRecord)) return;
  const auto copy = std::make_unique<MpiRecord>();
  std::memcpy(copy.get(), bytes.data(), bytes.size());
  const MpiReader reader{memory, *copy};
  rank.mpi = reader.calls(is_snapshot);
  if (is_snapshot) reader.add_collectives(rank.collectives);
}

}  // namespace rankwatch
