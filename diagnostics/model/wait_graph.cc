#include "diagnostics/model/wait_graph.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace rankwatch {
namespace {

using Edges = std::vector<std::vector<int>>;

// Appends the vertices that `start` leads to and that are not yet seen, each after all that it leads to.
void walk(const Edges& edges, int start, std::vector<bool>& seen, std::vector<int>& order) {
  if (seen[start]) return;
  seen[start] = true;
  for (std::vector<std::pair<int, std::size_t>> path{{start, 0}}; !path.empty();) {
    auto& [vertex, done] = path.back();
    if (done == edges[vertex].size()) {
      order.push_back(vertex);
      path.pop_back();
    } else if (const int next = edges[vertex][done++]; !seen[next]) {
      seen[next] = true;
      path.emplace_back(next, 0);
    }
  }
}

// The vertices of the strongly connected components that have a cycle and no way out, by Kosaraju's two passes.
std::vector<int> trapped_in(const Edges& edges) {
  const auto count = static_cast<int>(edges.size());
  Edges reversed(count);
  std::vector<bool> seen(count);
  std::vector<int> order;
  for (int vertex = 0; vertex < count; ++vertex) {
    for (const int next : edges[vertex]) reversed[next].push_back(vertex);
    walk(edges, vertex, seen, order);
  }
  seen.assign(count, false);
  std::vector<int> trapped;
  for (auto start = order.rbegin(); start != order.rend(); ++start) {
    std::vector<int> component;
    walk(reversed, *start, seen, component);
    // Components come before those that they lead to.
    const auto stays = [&](int vertex) {
      return std::all_of(edges[vertex].begin(), edges[vertex].end(), [&](int next) { return seen[next]; });
    };
    if (component.size() > 1 && std::all_of(component.begin(), component.end(), stays))
      trapped.insert(trapped.end(), component.begin(), component.end());
  }
  return trapped;
}

}  // namespace

WaitGraph::WaitGraph(const Stall& stall, const Collectives& collectives, const NcclLedger& nccl) {
  std::map<std::pair<AwaitedCall, Rank>, const RankSet*> absent;
  for (const Rank rank : stall.waiters) {
    const auto& state = stall.state_of(rank);
    auto& waiter =
        waiters[rank] = {{state.call}, shared(stall.peers.contains(rank) ? stall.peers.at(rank) : RankSet{})};
    if (state.sleep && state.sleep->holder) waiter.call.locked_file = state.sleep->path;
    if (!waiter.awaited->empty()) continue;
    const bool is_on_gpu = state.wait == Wait::device;
    const auto* pending = is_on_gpu ? collectives.first_unfinished(rank) : collectives.pending(rank);
    if (auto running = is_on_gpu || state.wait == Wait::none ? nccl.running(rank) : std::nullopt) {
      waiter = {running->call, shared(std::move(running->awaited))};
      continue;
    }
    if (pending != nullptr && pending->peer) {
      const auto* theirs = collectives.first_unfinished(*pending->peer);
      const bool is_met = theirs != nullptr && theirs->peer == rank && theirs->call != pending->call;
      waiter = {{pending->call}, shared(is_met ? RankSet{} : RankSet{*pending->peer})};
      continue;
    }
    if (pending != nullptr &&
        (state.mpi ? state.mpi->open.empty() : state.wait != Wait::point_to_point && state.wait != Wait::rendezvous)) {
      waiter.call = awaited_call(*pending);
      auto*& ranks = absent[{waiter.call, pending->lowest_member}];
      if (ranks == nullptr) {
        auto awaited = collectives.absent_from(*pending);
        if (is_on_gpu) awaited.merge(collectives.held_back_from(*pending));
        ranks = shared(std::move(awaited));
      }
      waiter.awaited = ranks;
    }
    // Where the recorder shows that all members are in a GPU's first open call, who has launched more says nothing.
    const bool needs_launches =
        waiter.awaited->empty() && !(is_on_gpu && pending != nullptr && stall.waiters.size() == stall.states.size());
    if (auto launched = needs_launches ? nccl.pending(rank) : std::nullopt)
      waiter = {launched->call, shared(std::move(launched->awaited))};
  }
}

RankSet WaitGraph::awaited_among(const RankSet& others) const {
  RankSet awaited;
  for (const auto& ranks : sets_)
    std::copy_if(ranks.begin(), ranks.end(), std::inserter(awaited, awaited.end()),
                 [&](Rank one) { return others.contains(one); });
  // A waiter with no known edge is explained by any end that is known. Without one, all are candidates.
  const bool all_known =
      std::all_of(waiters.begin(), waiters.end(), [](const auto& entry) { return !entry.second.awaited->empty(); });
  return awaited.empty() && !all_known ? others : awaited;
}

RankSet WaitGraph::cycle() const {
  // The vertices: the waiters, then one for all other ranks, then each set of awaited ranks.
  std::vector<Rank> ranks;
  for (const auto& [rank, waiter] : waiters) ranks.push_back(rank);
  Edges edges(ranks.size() + 1);
  std::map<const RankSet*, int> vertices;
  for (const auto& awaited : sets_) {
    vertices[&awaited] = static_cast<int>(edges.size());
    auto& next = edges.emplace_back();
    for (const Rank rank : awaited)
      next.push_back(static_cast<int>(
          (waiters.contains(rank) ? std::lower_bound(ranks.begin(), ranks.end(), rank) : ranks.end()) - ranks.begin()));
  }
  for (std::size_t index = 0; index < ranks.size(); ++index)
    edges[index] = {vertices.at(waiters.at(ranks[index]).awaited)};
  RankSet members;
  for (const int vertex : trapped_in(edges)) {
    if (vertex < std::ssize(ranks)) members.insert(ranks[vertex]);
  }
  return members;
}

std::vector<WaitGraph::Link> WaitGraph::links_to(const RankSet& ends) const {
  std::vector<Link> links;
  std::map<std::pair<AwaitedCall, const RankSet*>, std::size_t> places;
  const auto* same_as_ends = sets_.contains(ends) ? &*sets_.find(ends) : &ends;
  for (const auto& [rank, waiter] : waiters) {
    const auto* to = waiter.awaited->empty() ? same_as_ends : waiter.awaited;
    const auto [place, is_new] = places.try_emplace({waiter.call, to}, links.size());
    if (is_new) links.push_back({.call = waiter.call, .to = *to});
    links[place->second].from.insert(rank);
  }
  std::vector<Link> chain;
  while (!links.empty() && chain.size() <= kMostLinks) {
    // The chain goes on from where its last link ended. Else it starts anew, at a link that none leads to.
    std::set<RankSet> awaited;
    for (const auto& link : links) awaited.insert(link.to);
    auto next = std::find_if(links.begin(), links.end(),
                             [&](const Link& link) { return !chain.empty() && link.from == chain.back().to; });
    if (next == links.end())
      next = std::find_if(links.begin(), links.end(), [&](const Link& link) { return !awaited.contains(link.from); });
    if (next == links.end()) next = links.begin();
    chain.push_back(std::move(*next));
    links.erase(next);
  }
  return chain;
}

}  // namespace rankwatch
