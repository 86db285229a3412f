#include "diagnostics/rules/wait_graph.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/rules/nccl_ledger.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostLinks = 8;

}  // namespace

WaitGraph::WaitGraph(const Evidence& evidence, const RankSet& ranks, const Snapshot* snapshot) {
  const Collectives collectives{evidence, snapshot};
  const NcclLedger nccl{evidence, snapshot};
  for (const Rank rank : ranks) {
    const auto& glimpse = evidence.motion.of(rank).glimpse.value_or(Glimpse{});
    auto& waiter = waiters[rank] = {.call = glimpse.call.empty() ? "a collective" : glimpse.call,
                                    .awaited = evidence.motion.peers_of(glimpse)};
    if (glimpse.sleep && glimpse.sleep->holder) waiter.call = "the lock on " + printable(glimpse.sleep->path);
    const auto* pending = collectives.pending(rank);
    if (pending != nullptr && waiter.awaited.empty() && glimpse.wait != Wait::point_to_point &&
        glimpse.wait != Wait::rendezvous) {
      waiter = {.call = name_collective(*pending), .awaited = collectives.absent_from(*pending)};
    }
    if (auto launched = waiter.awaited.empty() ? nccl.pending(rank) : std::nullopt)
      waiter = {launched->call, launched->awaited};
  }
}

RankSet WaitGraph::awaited_among(const RankSet& others) const {
  RankSet awaited;
  for (const auto& [rank, waiter] : waiters) {
    std::copy_if(waiter.awaited.begin(), waiter.awaited.end(), std::inserter(awaited, awaited.end()),
                 [&](Rank one) { return others.contains(one); });
  }
  // A waiter with no known edge is explained by any end that is known. Without one, all are candidates.
  const bool all_known =
      std::all_of(waiters.begin(), waiters.end(), [](const auto& entry) { return !entry.second.awaited.empty(); });
  return awaited.empty() && !all_known ? others : awaited;
}

RankSet WaitGraph::reachable_from(Rank rank) const {
  RankSet reached;
  for (std::vector<Rank> open{rank}; !open.empty();) {
    const auto found = waiters.find(open.back());
    open.pop_back();
    if (found == waiters.end()) continue;
    for (const Rank next : found->second.awaited) {
      if (reached.insert(next).second) open.push_back(next);
    }
  }
  return reached;
}

RankSet WaitGraph::cycle() const {
  std::map<Rank, RankSet> reachable;
  for (const auto& [rank, waiter] : waiters) reachable[rank] = reachable_from(rank);
  RankSet members;
  for (const auto& entry : reachable) {
    const auto leads_back = [&](Rank other) {
      return reachable.contains(other) && reachable.at(other).contains(entry.first);
    };
    if (!entry.second.empty() && std::all_of(entry.second.begin(), entry.second.end(), leads_back))
      members.insert(entry.first);
  }
  return members;
}

std::string WaitGraph::chain_to(const RankSet& ends) const {
  struct Link {
    RankSet from;
    std::string call;
    RankSet to;
  };
  std::vector<Link> links;
  for (const auto& entry : waiters) {
    const auto& to = entry.second.awaited.empty() ? ends : entry.second.awaited;
    auto link = std::find_if(links.begin(), links.end(),
                             [&](const Link& one) { return one.call == entry.second.call && one.to == to; });
    if (link == links.end()) link = links.insert(link, {.call = entry.second.call, .to = to});
    link->from.insert(entry.first);
  }
  std::string text;
  RankSet last;
  for (std::size_t count = 0; !links.empty() && count < kMostLinks; ++count) {
    // Go on from where the last link ended; else start at a link that no one leads to.
    const auto is_awaited = [&](const Link& link) {
      return std::any_of(links.begin(), links.end(), [&](const Link& other) { return other.to == link.from; });
    };
    auto next = std::find_if(links.begin(), links.end(), [&](const Link& link) { return link.from == last; });
    if (next == links.end()) {
      next = std::find_if_not(links.begin(), links.end(), is_awaited);
      if (next == links.end()) next = links.begin();
      text += (text.empty() ? "" : "; ") + format_ranks(next->from);
    }
    text += strf(" → {} → {}", next->call, next->to.empty() ? "?" : format_ranks(next->to));
    last = next->to;
    links.erase(next);
  }
  return links.empty() ? text : text + "; ...";
}

}  // namespace rankwatch
