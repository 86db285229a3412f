#include "diagnostics/rules/network.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostCited = 4;

}  // namespace

std::optional<Verdict> broken_link(const JobModel& model, const Snapshot* snapshot) {
  if (snapshot == nullptr) return std::nullopt;
  std::map<std::set<Node>, std::string> pairs;
  for (const auto& [from, nodes] : snapshot->unreachable) {
    for (const Node to : nodes) {
      if (snapshot->with_stacks.contains(to))
        pairs.emplace(std::set{from, to}, strf("the agent on {} could not connect to the one on {}",
                                               model.host_of(from), model.host_of(to)));
    }
  }
  for (const auto& [rank, stacks] : snapshot->ranks) {
    for (const auto connection : stacks.unanswered) {
      const auto nodes = model.nodes_of(model.timelines.holders_of(connection));
      if (nodes.size() == 2)
        pairs.emplace(
            nodes, strf("TCP gets no acknowledgement between {}", name_ranks(model.timelines.holders_of(connection))));
    }
  }
  if (pairs.empty()) return std::nullopt;

  Verdict verdict{.cause = Cause::network, .snapshot = snapshot->asked.snapshot};
  auto common = pairs.begin()->first;
  for (const auto& pair : pairs) {
    std::erase_if(common, [&](Node node) { return !pair.first.contains(node); });
    verdict.nodes.insert(pair.first.begin(), pair.first.end());
    if (verdict.evidence.size() < kMostCited) verdict.evidence.push_back(pair.second);
  }
  if (common.size() == 1) {
    verdict.nodes.erase(*common.begin());
    verdict.summary = strf("{} is cut off from {}", model.name_hosts(common), model.name_hosts(verdict.nodes));
    verdict.nodes = common;
  } else if (pairs.size() == 1) {
    verdict.summary =
        strf("{} and {} cannot reach each other", model.host_of(*common.begin()), model.host_of(*common.rbegin()));
  } else {
    verdict.summary =
        strf("{} pairs of nodes cannot reach each other, among {}", pairs.size(), model.name_hosts(verdict.nodes));
  }
  verdict.evidence.emplace_back("their agents still answer the launcher");
  verdict.advice =
      "Check the cables, switch ports, routes and firewall rules between them. The job's code is not at fault.";
  return verdict;
}

}  // namespace rankwatch
