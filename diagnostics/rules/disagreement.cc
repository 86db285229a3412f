#include "diagnostics/rules/disagreement.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/model/blocker.h"
#include "diagnostics/model/collectives.h"
#include "diagnostics/model/exits.h"
#include "diagnostics/model/nccl_ledger.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

struct Party {
  RankSet ranks;
  std::string call;
  Verdict site;  // holds the stack of its first rank
};

Verdict site_of(const JobModel& model, const Snapshot* snapshot, Rank rank, const Frames& recorded) {
  Verdict site;
  site.set_stack(recorded, model.name_ranks_and_hosts({rank}));
  if (!site.location) show_rank(site, model, snapshot, rank);
  for (const auto& death : deaths_in(model)) {
    if (recorded.empty() && death.rank == rank && death.verdict.location) site = death.verdict;
  }
  return site;
}

// A rank that ran out of data has left the function that holds the others' loop, and gone on to a later line.
bool has_left_loop(const Party& odd, const Party& rest) {
  const auto ours = own_frames(odd.site.stack);
  const auto theirs = own_frames(rest.site.stack);
  const auto [mine, other] =
      std::mismatch(ours.rbegin(), ours.rend(), theirs.rbegin(), theirs.rend(),
                    [](const Frame& a, const Frame& b) { return a.function == b.function && a.line == b.line; });
  return mine != ours.rend() && other != theirs.rend() && mine->function == other->function &&
         mine->line > other->line && contains(odd.call, "barrier");
}

// `parties` has the smallest first.
Verdict mismatch_between(const JobModel& model, const std::vector<Party>& parties, const std::string& position,
                         Confidence confidence) {
  std::map<std::string, RankSet> groups;
  Verdict verdict{.cause = Cause::collective_mismatch, .confidence = confidence};
  for (const auto& party : parties) {
    groups[format_ranks(party.ranks)] = party.ranks;
    verdict.evidence.push_back(strf("{}: {}{}", name_ranks(party.ranks), party.call,
                                    party.site.location ? ", from " + describe(*party.site.location) : ""));
  }
  const auto& odd = parties.front();
  const auto& rest = parties.back();
  verdict.ranks = minority_of(groups);
  verdict.set_stack(odd.site.stack, odd.site.stack_owner);
  verdict.summary =
      strf("{} called {}{}{}, where {} called {}", model.name_ranks_and_hosts(odd.ranks), odd.call, position,
           verdict.location ? " in " + describe(*verdict.location) : "", name_ranks(rest.ranks), rest.call);
  verdict.advice =
      "Every rank of a group must make the same collective calls in the same order, with equal sizes and types. Look "
      "for a condition on the rank or on its data.";
  if (odd.ranks.size() == rest.ranks.size()) {
    verdict.confidence = Confidence::possible;
    verdict.evidence.emplace_back("the sides are equally large, so the evidence does not say which is wrong");
  }
  if (has_left_loop(odd, rest) || has_left_loop(rest, odd)) {
    verdict.advice = strf(
        "The inputs seem uneven: {} left the loop while the others have batches left. Give all ranks equally many "
        "(DistributedSampler, drop_last), or wrap the loop in `with model.join():`.",
        name_ranks((has_left_loop(odd, rest) ? odd : rest).ranks));
  }
  return verdict;
}

}  // namespace

RankSet minority_of(const std::map<std::string, RankSet>& groups) {
  std::size_t largest = 0;
  for (const auto& [name, ranks] : groups) largest = std::max(largest, ranks.size());
  const bool tie = std::count_if(groups.begin(), groups.end(),
                                 [&](const auto& group) { return group.second.size() == largest; }) > 1;
  RankSet minority;
  for (const auto& [name, ranks] : groups) {
    if (tie || ranks.size() < largest) minority.insert(ranks.begin(), ranks.end());
  }
  return minority;
}

std::optional<Verdict> recorded_mismatch(const JobModel& model, const Snapshot* snapshot) {
  auto sides = Collectives{model, snapshot}.first_mismatch();
  const auto* source = sides.empty() ? "NCCL's records" : "PyTorch's flight recorders";
  if (sides.empty()) sides = NcclLedger{model, snapshot}.mismatch();
  if (sides.empty()) return std::nullopt;
  const bool same_call = sides.front().call.call == sides.back().call.call;
  std::vector<Party> parties;
  parties.reserve(sides.size());
  for (const auto& [ranks, call] : sides) {
    parties.push_back({.ranks = ranks,
                       .call = same_call ? strf("{} of {} {}", call.call, call.types, call.sizes) : call.call,
                       .site = site_of(model, snapshot, *ranks.begin(), call.site)});
  }
  auto position = sides.front().call;
  position.call = " as collective";
  auto verdict = mismatch_between(model, parties, name_collective(position), Confidence::certain);
  verdict.evidence.push_back(strf("{} agree on every earlier call that they still hold", source));
  return verdict;
}

std::optional<Verdict> visible_mismatch(const JobModel& model, const Snapshot* snapshot, const RankSet& waiters) {
  std::map<std::string, RankSet> groups;
  for (const Rank rank : waiters) {
    const auto& polled = model.timelines.of(rank).polled;
    if (!polled || (polled->wait != Wait::collective && polled->wait != Wait::rendezvous)) return std::nullopt;
    if (!polled->call.empty()) groups[polled->call].insert(rank);
  }
  if (groups.size() < 2) return std::nullopt;
  std::vector<Party> parties;
  parties.reserve(groups.size());
  for (const auto& [call, ranks] : groups)
    parties.push_back({ranks, call, site_of(model, snapshot, *ranks.begin(), {})});
  std::stable_sort(parties.begin(), parties.end(),
                   [](const Party& a, const Party& b) { return a.ranks.size() < b.ranks.size(); });
  return mismatch_between(model, parties, "", Confidence::likely);
}

}  // namespace rankwatch
