// Data queues up on some of the links between nodes, round after round, and all of these links end at one node.
#include <algorithm>
#include <utility>

#include "diagnostics/rules/rules.h"
#include "diagnostics/rules/slow/rounds.h"

namespace rankwatch {
namespace {

Findings find_slow_link(const Situation& situation, const Rounds& rounds) {
  std::map<std::pair<Node, Node>, std::set<Millis>> seen;
  std::map<std::pair<Node, Node>, std::uint64_t> rates;
  for (const auto* round : rounds) {
    for (const auto& link : round->backlogs) {
      seen[{link.from, link.to}].insert(round->time);
      rates[{link.from, link.to}] += link.bytes_per_second / rounds.size();
    }
  }
  details::SlowLink slow{.rounds = rounds.size()};
  std::map<Node, std::size_t> ends;
  for (const auto& [link, times] : seen) {
    if (times.size() < rounds.size()) continue;
    ++ends[link.first];
    ++ends[link.second];
    slow.links.push_back({link.first, link.second, rates.at(link)});
  }
  // With two nodes there is no other link to compare with, so only its rate can tell.
  const auto is_slow = [](const Backlog& link) {
    return link.bytes_per_second > 0 && link.bytes_per_second < kSlowestUsualLink;
  };
  if (situation.model.manifest.nodes.size() < 3 && !std::all_of(slow.links.begin(), slow.links.end(), is_slow))
    return {};
  Finding finding{.cause = Cause::straggler, .confidence = Confidence::possible, .weight = kWeightOfStatus};
  for (const auto& [node, count] : ends) {
    if (count == slow.links.size()) finding.nodes.insert(node);
  }
  const auto shares = mean_over(rounds, waiting_share);
  const bool all_wait =
      std::all_of(shares.begin(), shares.end(), [](const auto& share) { return share.second >= kTellingShare; });
  if (finding.nodes.empty() || !all_wait) return {};
  if (finding.nodes.size() == 1) finding.ranks = situation.model.layout.ranks_on(*finding.nodes.begin());
  finding.details = std::move(slow);
  return {finding};
}

}  // namespace

Findings rules::slow_link(const Situation& situation) { return in_latest_rounds(situation, find_slow_link); }

}  // namespace rankwatch
