#include "diagnostics/model/nccl_ledger.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {
namespace {

const NcclCall* call_at(const Communicator& calls, std::int64_t sequence) {
  const auto index = std::ssize(calls.recent) - 1 - (calls.launched - sequence);
  if (index < 0 || index >= std::ssize(calls.recent)) return nullptr;
  const auto kind = static_cast<std::size_t>(calls.recent[index]);
  return kind < calls.kinds.size() ? &calls.kinds[kind] : nullptr;
}

// Calls that only move data need no more than equally many bytes.
bool agree(const NcclCall& a, const NcclCall& b) {
  const auto bytes = [](const NcclCall& call) {
    const auto digits = std::min(call.type.find_first_of("0123456789"), call.type.size());
    return static_cast<std::uint64_t>(call.count) * std::strtoull(call.type.c_str() + digits, nullptr, 10);
  };
  return a == b || (a.call == b.call && !contains(a.call, "Reduce") && bytes(a) == bytes(b) && bytes(a) != 0);
}

AwaitedCall name_at(const std::string& group, const Communicator& calls, std::int64_t sequence) {
  const auto* call = call_at(calls, sequence);
  return awaited_call({.group = group, .sequence = sequence, .call = call != nullptr ? call->call : ""});
}

PeerCalls calls_with(const Communicator& calls, int peer) {
  const auto found =
      std::find_if(calls.peers.begin(), calls.peers.end(), [&](const PeerCalls& one) { return one.peer == peer; });
  return found != calls.peers.end() ? *found : PeerCalls{};
}

}  // namespace

// A snapshot reaches further back than a poll. But after a time-out the watchdog closes the communicator and the ranks
// go on, so then the polls before it say most.
NcclLedger::NcclLedger(const JobModel& model, const Snapshot* snapshot, const Stall* stall)
    : counts_closed_{stall != nullptr && stall->timed_out} {
  const int world_size = model.layout.world_size();
  const auto add_polls = [&] {
    for (const auto& [rank, state] : stall->states) add(rank, state->communicators, world_size);
  };
  if (counts_closed_) add_polls();
  for (const auto& [rank, communicators] : model.calls.nccl) add(rank, communicators, world_size);
  if (snapshot != nullptr) {
    for (const auto& [rank, stacks] : snapshot->ranks) add(rank, stacks.communicators, world_size);
  }
  if (stall != nullptr) add_polls();
  for (const auto& [id, group] : groups_) {
    if (mismatch_.empty() && group.is_countable && (!group.is_replaced || counts_closed_)) find_mismatch(group);
  }
  // The polls are read last, since they are the latest.
  if (snapshot != nullptr) {
    for (const auto& [rank, stacks] : snapshot->ranks) statuses_[rank] = &stacks.groups;
  }
  if (stall == nullptr) return;
  for (const auto& [rank, state] : stall->states) {
    if (!state->groups.empty()) statuses_[rank] = &state->groups;
  }
}

void NcclLedger::add(Rank rank, const std::vector<Communicator>& communicators, int world_size) {
  if (communicators.empty() || !ranks_.emplace(rank, &communicators).second) return;
  const auto is_whole_job = [&](const Communicator& calls) {
    return std::max<int>(calls.size, std::ssize(groups_[calls.id].members)) == world_size;
  };
  const bool has_open =
      std::any_of(communicators.begin(), communicators.end(), [](const Communicator& one) { return !one.closed; });
  for (const auto& calls : communicators) {
    auto& group = groups_[calls.id];
    group.members[calls.rank] = {rank, &calls};
    // The default group is the first of the whole job, and the list has the latest first.
    const auto first = std::find_if(communicators.rbegin(), communicators.rend(), is_whole_job);
    group.name = first != communicators.rend() && &*first == &calls ? "0" : calls.id.substr(0, 8);
    group.is_replaced &= calls.closed && has_open;
    group.most_begun = std::max(group.most_begun, calls.begun.value_or(0));
    if (calls.begun) group.by_begun[*calls.begun].insert(rank);
    if (!calls.is_running) group.not_running.insert(rank);
    if (calls.launched < group.fewest) group.furthest_behind.clear();
    group.fewest = std::min(group.fewest, calls.launched);
    if (calls.launched == group.fewest) group.furthest_behind.push_back(rank);
    group.is_countable &= !calls.captured;
  }
}

void NcclLedger::find_mismatch(const Group& group) {
  std::set<std::int64_t> sequences;
  std::set<std::pair<std::int64_t, std::size_t>> spans;
  for (const auto& [place, member] : group.members) spans.emplace(member.calls->launched, member.calls->recent.size());
  for (const auto& [last, length] : spans) {
    for (std::size_t back = 0; back < length; ++back) sequences.insert(last - static_cast<std::int64_t>(back));
  }
  // Most members have made the same calls as their neighbour.
  std::vector<const Communicator*> unlike;
  for (const auto& [place, member] : group.members) {
    const auto history = [](const Communicator* calls) {
      return std::tie(calls->launched, calls->recent, calls->kinds);
    };
    if (unlike.empty() || history(unlike.back()) != history(member.calls)) unlike.push_back(member.calls);
  }
  for (const auto sequence : sequences) {
    std::vector<const NcclCall*> kinds;
    const auto kind_of = [&](const NcclCall& call) {
      return std::find_if(kinds.begin(), kinds.end(), [&](const NcclCall* one) { return agree(*one, call); });
    };
    for (const auto* calls : unlike) {
      const auto* call = call_at(*calls, sequence);
      if (call != nullptr && kind_of(*call) == kinds.end()) kinds.push_back(call);
    }
    if (kinds.size() < 2) continue;
    for (const auto* call : kinds)
      mismatch_.push_back({.call = {.group = group.name,
                                    .sequence = sequence,
                                    .call = call->call,
                                    .sizes = strf("[{}]", call->count),
                                    .types = call->type}});
    for (const auto& [place, member] : group.members) {
      if (const auto* call = call_at(*member.calls, sequence))
        mismatch_[kind_of(*call) - kinds.begin()].ranks.insert(member.rank);
    }
    std::stable_sort(mismatch_.begin(), mismatch_.end(),
                     [](const auto& a, const auto& b) { return a.ranks.size() < b.ranks.size(); });
    return;
  }
}

bool NcclLedger::disagrees(Rank rank) const {
  return std::any_of(mismatch_.begin(), mismatch_.end(), [&](const auto& side) { return side.ranks.contains(rank); });
}

std::optional<NcclLedger::Pending> NcclLedger::running(Rank rank) const {
  if (!ranks_.contains(rank)) return std::nullopt;
  std::optional<Pending> found;
  const auto add = [&](const AwaitedCall& call, const RankSet& awaited) {
    if (!found || (found->awaited.empty() && !awaited.empty())) found = Pending{call};
    found->awaited.insert(awaited.begin(), awaited.end());
  };
  for (const auto& own : *ranks_.at(rank)) {
    const auto& group = groups_.at(own.id);
    if (own.closed && !counts_closed_) continue;
    if (own.is_running && own.begun) {
      const auto call = name_at(group.name, own, *own.begun);
      // The replays of a graph have no numbers.
      add(call, group.is_countable ? RankSet{} : group.not_running);
      for (auto behind = group.by_begun.begin(); group.is_countable && behind->first < *own.begun; ++behind)
        add(call, behind->second);
    }
    for (const auto& ours : own.peers) {
      const auto peer = group.members.find(ours.peer);
      if (!ours.is_sending && !ours.is_receiving) continue;
      const bool is_known = peer != group.members.end() && !peer->second.calls->has_more_peers;
      const auto theirs = is_known ? calls_with(*peer->second.calls, own.rank) : PeerCalls{};
      if (ours.is_receiving) add({"Recv"}, is_known && !theirs.is_sending ? RankSet{peer->second.rank} : RankSet{});
      if (ours.is_sending) add({"Send"}, is_known && !theirs.is_receiving ? RankSet{peer->second.rank} : RankSet{});
    }
  }
  return found;
}

std::int64_t NcclLedger::open_calls_of(Rank rank) const {
  std::int64_t count = 0;
  for (const auto& group : *statuses_.at(rank)) count += std::abs(group.enqueued - group.completed);
  return count;
}

// A broadcast has no events. It is over once a member has begun a later call, or the recorder has only later ones open.
bool NcclLedger::may_be_in_broadcast(Rank rank) const {
  bool is_next = false;
  std::int64_t later_calls = 0;
  for (const auto& own : *ranks_.at(rank)) {
    auto last = own.begun.value_or(0);
    for (const NcclCall* next = nullptr;
         (next = call_at(own, last + 1)) != nullptr && next->call.starts_with("Broadcast");)
      ++last;
    is_next |= !own.closed && last > own.begun && groups_.at(own.id).most_begun <= last;
    later_calls += own.launched - last;
  }
  return is_next && (!statuses_.contains(rank) || statuses_.at(rank)->empty() || open_calls_of(rank) > later_calls);
}

GpuWork NcclLedger::work_of(Rank rank) const {
  if (running(rank)) return GpuWork::nccl;
  const auto any_communicator = [&](const auto& test) {
    return ranks_.contains(rank) && std::any_of(ranks_.at(rank)->begin(), ranks_.at(rank)->end(), test);
  };
  if (any_communicator([](const Communicator& own) { return own.begun.has_value(); }) && !may_be_in_broadcast(rank))
    return GpuWork::own_kernel;
  if (!statuses_.contains(rank) || statuses_.at(rank)->empty()) return GpuWork::unknown;
  const auto& groups = *statuses_.at(rank);
  if (std::any_of(groups.begin(), groups.end(), [](const GroupStatus& one) { return one.started > one.completed; }))
    return GpuWork::nccl;
  if (open_calls_of(rank) == 0)
    return any_communicator([](const Communicator& own) { return own.captured; }) ? GpuWork::unknown
                                                                                  : GpuWork::no_open_call;
  const bool knows_starts =
      std::any_of(groups.begin(), groups.end(), [](const GroupStatus& one) { return one.started; });
  return knows_starts ? GpuWork::own_kernel : GpuWork::open_call;
}

std::optional<NcclLedger::Pending> NcclLedger::pending(Rank rank) const {
  const auto found = running(rank);
  if (!found) return launched_alone(rank);
  return found->awaited.empty() ? std::nullopt : found;
}

std::optional<NcclLedger::Pending> NcclLedger::launched_alone(Rank rank) const {
  if (!ranks_.contains(rank)) return std::nullopt;
  Pending found;
  const auto add = [&](Rank other, const auto& name) {
    if (other == rank) return;
    if (found.awaited.empty()) found.call = name();
    found.awaited.insert(other);
  };
  for (const auto& own : *ranks_.at(rank)) {
    const auto& group = groups_.at(own.id);
    if ((own.closed && !counts_closed_) || !group.is_countable) continue;
    // Those that are furthest behind hold up the first call that has not ended.
    for (auto other = group.furthest_behind.begin();
         own.launched > group.fewest && other != group.furthest_behind.end(); ++other)
      add(*other, [&] { return name_at(group.name, own, group.fewest + 1); });
    for (const auto& ours : own.peers) {
      const auto peer = group.members.find(ours.peer);
      if (peer == group.members.end() || peer->second.calls->has_more_peers) continue;
      const auto theirs = calls_with(*peer->second.calls, own.rank);
      if (ours.receives > theirs.sends) add(peer->second.rank, [] { return AwaitedCall{"Recv"}; });
      if (ours.sends > theirs.receives) add(peer->second.rank, [] { return AwaitedCall{"Send"}; });
    }
  }
  return found.awaited.empty() ? std::nullopt : std::optional{found};
}

std::optional<AwaitedCall> NcclLedger::common_call(const RankSet& ranks) const {
  const Communicator* busiest = nullptr;
  for (const Rank rank : ranks) {
    if (!ranks_.contains(rank) || launched_alone(rank) || disagrees(rank)) return std::nullopt;
    for (const auto& own : *ranks_.at(rank)) {
      if (!groups_.at(own.id).is_countable) return std::nullopt;
      if (!own.closed && own.launched > (busiest != nullptr ? busiest->launched : 0)) busiest = &own;
    }
  }
  if (busiest == nullptr || ranks.size() < 2) return std::nullopt;
  return name_at(groups_.at(busiest->id).name, *busiest, busiest->launched);
}

}  // namespace rankwatch
