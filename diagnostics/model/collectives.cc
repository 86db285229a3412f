#include "diagnostics/model/collectives.h"

#include <algorithm>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/knowledge/names.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {
namespace {

// The root of a broadcast, for one, may finish a call that the others are still in.
constexpr std::int64_t kLeastLag = 2;

// Ranks give different inputs to all_to_all, gather and scatter by design.
std::string signature_of(const Collective& call) {
  const bool symmetric = is_listed(call.call.substr(0, call.call.find(' ')), "collectives-with-equal-inputs");
  return symmetric ? strf("{} {} {}", call.call, call.sizes, call.types) : call.call;
}

// [2, 32] and [64] carry the same data.
std::uint64_t elements_in(const std::string& sizes) {
  std::uint64_t total = 0;
  for (const auto& tensor : split(sizes, "[")) {
    std::uint64_t product = 1;
    for (const auto& length : split(tensor, "], ")) product *= parse_number<std::int32_t>(length).value_or(1);
    total += product;
  }
  return total;
}

}  // namespace

Collectives::Collectives(const JobModel& model, const Snapshot* snapshot) {
  for (const auto& [rank, calls] : model.calls.dumps) calls_[rank] = &calls;
  if (snapshot != nullptr) {
    for (const auto& [rank, stacks] : snapshot->ranks) {
      if (const auto& calls = snapshot->collectives_of(rank); !calls.empty()) calls_.emplace(rank, &calls);
    }
  }
  std::map<const std::vector<Collective>*, std::size_t> places;
  for (const auto& [rank, calls] : calls_) {
    const auto [place, is_new] = places.try_emplace(calls, lists_.size());
    if (is_new) lists_.push_back({.calls = calls});
    lists_[place->second].ranks.push_back(rank);
  }
  for (std::size_t list = 0; list < lists_.size(); ++list) {
    for (const auto& call : *lists_[list].calls) {
      if (!call.peer) reached_[group_of(call)][list] = std::max(reached_[group_of(call)][list], call.sequence);
    }
  }
}

const Collective* Collectives::first_unfinished(Rank rank) const {
  const auto* calls = calls_.contains(rank) ? calls_.at(rank) : nullptr;
  return calls != nullptr && !calls->empty() && calls->front().peer ? &calls->front() : pending(rank);
}

RankSet Collectives::held_back_from(const Collective& call) const {
  RankSet ranks;
  const auto is_it = [&](const Collective& one) {
    return !one.finished && !one.peer && one.sequence == call.sequence && group_of(one) == group_of(call);
  };
  for (const auto& [calls, owners] : lists_) {
    if (std::any_of(calls->begin(), calls->end(), is_it) && !is_it(*first_unfinished(owners.front())))
      ranks.insert(owners.begin(), owners.end());
  }
  return ranks;
}

const Collective* Collectives::pending(Rank rank) const {
  if (!calls_.contains(rank)) return nullptr;
  const auto& calls = *calls_.at(rank);
  const auto found =
      std::find_if(calls.begin(), calls.end(), [](const Collective& call) { return !call.finished && !call.peer; });
  return found != calls.end() ? &*found : nullptr;
}

RankSet Collectives::absent_from(const Collective& call) const {
  RankSet absent;
  for (const auto& [list, sequence] : reached_.at(group_of(call))) {
    if (sequence < call.sequence) absent.insert(lists_[list].ranks.begin(), lists_[list].ranks.end());
  }
  for (const Rank member : call.members) {
    if (!calls_.contains(member) || pending(member) != nullptr) continue;
    const auto& own = *calls_.at(member);
    if (std::none_of(own.begin(), own.end(),
                     [&](const Collective& one) { return one.group == call.group && !one.peer; }))
      absent.insert(member);
  }
  return absent;
}

RankSet Collectives::lagging() const {
  std::map<GroupKey, std::map<std::size_t, std::int64_t>> firsts;  // by group and list
  for (std::size_t list = 0; list < lists_.size(); ++list) {
    for (const auto& call : *lists_[list].calls) {
      if (!call.finished && !call.peer) firsts[group_of(call)].emplace(list, call.sequence);
    }
  }
  RankSet ranks;
  for (const auto& [group, by_list] : firsts) {
    std::int64_t furthest = 0;
    for (const auto& [list, sequence] : by_list) furthest = std::max(furthest, sequence);
    for (const auto& [list, sequence] : by_list) {
      if (sequence <= furthest - kLeastLag) ranks.insert(lists_[list].ranks.begin(), lists_[list].ranks.end());
    }
  }
  return ranks;
}

std::vector<Collectives::Side> Collectives::first_mismatch() const {
  std::map<std::pair<GroupKey, std::int64_t>, std::map<std::string, Side>> lined_up;
  for (const auto& [calls, ranks] : lists_) {
    for (const auto& call : *calls) {
      if (call.peer) continue;
      auto flat = call;
      flat.sizes = std::to_string(elements_in(call.sizes));
      auto& side =
          lined_up[{group_of(call), call.sequence}].try_emplace(signature_of(flat), Side{.call = call}).first->second;
      side.ranks.insert(ranks.begin(), ranks.end());
    }
  }
  for (const auto& [position, by_signature] : lined_up) {
    if (by_signature.size() < 2) continue;
    std::vector<Side> sides;
    for (const auto& [signature, side] : by_signature) sides.push_back(side);
    std::stable_sort(sides.begin(), sides.end(),
                     [](const Side& a, const Side& b) { return a.ranks.size() < b.ranks.size(); });
    return sides;
  }
  return {};
}

std::int64_t Collectives::reached_by(Rank rank, const Collective& call) const {
  std::int64_t reached = 0;
  for (const auto& one : calls_.contains(rank) ? *calls_.at(rank) : std::vector<Collective>{}) {
    if (group_of(one) == group_of(call)) reached = std::max(reached, one.sequence);
  }
  return reached;
}

std::optional<std::pair<Collective, Collective>> Collectives::first_parting(Rank one, Rank other,
                                                                            const Collective& call) const {
  if (!calls_.contains(one) || !calls_.contains(other)) return std::nullopt;
  std::map<std::int64_t, const Collective*> theirs;
  for (const auto& earlier : *calls_.at(other)) {
    if (group_of(earlier) == group_of(call) && !earlier.origin.empty()) theirs[earlier.sequence] = &earlier;
  }
  // The root of a broadcast, scatter or gather often has a line of its own, and has not parted from the rest by that.
  bool have_agreed = false;
  for (const auto& ours : *calls_.at(one)) {
    if (group_of(ours) != group_of(call) || ours.sequence >= call.sequence || !theirs.contains(ours.sequence)) continue;
    const auto& their_call = *theirs.at(ours.sequence);
    if (ours.origin.empty() || ours.origin == their_call.origin) {
      have_agreed = true;
    } else if (have_agreed && !starts_with_any(ours.call, {"broadcast", "scatter", "gather"})) {
      return std::pair{ours, their_call};
    }
  }
  return std::nullopt;
}

AwaitedCall awaited_call(const Collective& call) {
  return {call.call, call.sequence, is_one_of(call.group, {"0", kMpiWorld}) ? "" : call.group};
}

}  // namespace rankwatch
