// NCCL's own monitor, RAS, finds ranks that do not answer, or whose counts of calls differ from the others'.
#include <algorithm>

#include "diagnostics/import/parsers/ras_reply.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

// RAS numbers ranks within their communicator, and names nodes by an address. So the pids say more, where they are
// known.
RankSet ranks_of(const JobModel& model, const std::vector<RasRank>& listed) {
  RankSet ranks;
  for (const auto& one : listed) {
    RankSet owners;
    for (Node node = 0; node < std::ssize(model.manifest.nodes); ++node) {
      if (const auto rank = model.layout.rank_of(node, one.pid)) owners.insert(*rank);
    }
    if (owners.size() == 1) ranks.insert(*owners.begin());
    if (owners.contains(one.rank) || model.layout.pids.empty()) ranks.insert(one.rank);
  }
  return ranks;
}

}  // namespace

Findings rules::ras(const Situation& situation) {
  const auto& model = situation.model;
  const auto* snapshot = situation.snapshot;
  const auto reply = parse_ras_reply(snapshot != nullptr && snapshot->ras ? *snapshot->ras : model.output.logs.ras);
  if (!reply) return {};
  const details::Ras counts{ranks_of(model, reply->missing), ranks_of(model, reply->behind),
                            ranks_of(model, reply->ahead)};
  auto culprits = counts.missing.empty() ? counts.behind : counts.missing;
  if (culprits.empty()) culprits = counts.ahead;
  // A rank that is ahead in one operation has called that in place of another.
  const bool disagrees = counts.missing.empty() && !culprits.empty() && culprits == counts.ahead;
  auto finding = waiting_finding(situation, disagrees ? Cause::collective_mismatch : Cause::hang, culprits);
  // RAS counts launches, and a rank that is behind in those may still wait in a call that all have launched.
  const bool are_in_calls = counts.missing.empty() && !disagrees && situation.nccl &&
                            std::all_of(culprits.begin(), culprits.end(), [&](Rank rank) {
                              const auto work = situation.nccl->work_of(rank);
                              return work == GpuWork::nccl || work == GpuWork::open_call;
                            });
  if (culprits.empty() || are_in_calls || !may_trust_one_moment(situation))
    finding = {.role = FindingRole::context, .witnesses = culprits};
  if (!finding.ranks.empty()) show_rank(situation, finding, *culprits.begin());
  add_citation(finding, snapshot != nullptr ? Citation{RasAnswer::kType, snapshot->time} : Citation{LogsEnded::kType});
  finding.details = counts;
  return {finding};
}

}  // namespace rankwatch
