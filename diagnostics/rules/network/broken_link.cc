// Nodes whose agents answer us cannot reach each other.
#include <algorithm>

#include "diagnostics/knowledge/names.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

// The agents could not connect at the launch, and the ranks could. So a firewall lets only the job's ports through.
bool are_probes_blocked(const JobModel& model) {
  return model.timelines.last_traffic() > launch_time(model.run) &&
         std::any_of(model.warnings.begin(), model.warnings.end(),
                     [](const std::string& warning) { return mentions_any(warning, "words-of-closed-ports"); });
}

}  // namespace

Findings rules::broken_link(const Situation& situation) {
  const auto* snapshot = situation.snapshot;
  if (snapshot == nullptr || !(all_ranks_wait(situation) || situation.has_complaints())) return {};
  const auto& model = situation.model;
  std::map<std::set<Node>, details::BrokenLink::Pair> pairs;
  const bool probes_count = !are_probes_blocked(model);
  for (const auto& [from, nodes] : snapshot->unreachable) {
    for (const Node to : nodes) {
      if (snapshot->with_stacks.contains(to) && to != from && probes_count)
        pairs.try_emplace(std::set{from, to}, details::BrokenLink::Pair{from, to});
    }
  }
  for (const auto& [rank, stacks] : snapshot->ranks) {
    for (const auto connection : stacks.unanswered) {
      const auto ranks = model.timelines.holders_of(connection);
      const auto nodes = model.layout.nodes_of(ranks);
      if (nodes.size() == 2)
        pairs.try_emplace(nodes, details::BrokenLink::Pair{*nodes.begin(), *nodes.rbegin(), ranks});
    }
  }
  if (pairs.empty()) return {};

  details::BrokenLink link;
  auto common = pairs.begin()->first;
  for (const auto& entry : pairs) {
    std::erase_if(common, [&](Node node) { return !entry.first.contains(node); });
    link.all_nodes.insert(entry.first.begin(), entry.first.end());
    link.pairs.push_back(entry.second);
  }
  auto finding = waiting_finding(situation, Cause::network, {});
  finding.weight = kWeightOfWait;
  finding.nodes = common.size() == 1 ? common : link.all_nodes;
  finding.details = std::move(link);
  return {finding};
}

}  // namespace rankwatch
