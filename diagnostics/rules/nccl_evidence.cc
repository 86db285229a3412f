#include "diagnostics/rules/nccl_evidence.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/import/parsers/nccl_tests.h"
#include "diagnostics/import/parsers/ras_reply.h"
#include "diagnostics/knowledge/signatures.h"
#include "diagnostics/model/blocker.h"

namespace rankwatch {
namespace {

// RAS numbers ranks within their communicator, and names nodes by an address. Pids may recur on other nodes.
RankSet ranks_of(const JobModel& model, const std::vector<RasRank>& listed) {
  RankSet ranks;
  for (const auto& one : listed) {
    RankSet owners;
    for (Node node = 0; node < std::ssize(model.manifest.nodes); ++node) {
      if (const auto rank = model.rank_of(node, one.pid)) owners.insert(*rank);
    }
    if (owners.size() == 1) ranks.insert(*owners.begin());
    if (owners.contains(one.rank)) ranks.insert(one.rank);
  }
  return ranks;
}

void add_ras(const JobModel& model, Verdict& verdict) {
  const auto* snapshot = model.snapshot(verdict.snapshot);
  const auto reply = snapshot != nullptr && snapshot->ras ? parse_ras_reply(*snapshot->ras) : std::nullopt;
  if (!reply) return;
  const auto missing = ranks_of(model, reply->missing);
  const auto behind = ranks_of(model, reply->behind);
  const auto ahead = ranks_of(model, reply->ahead);
  Strings parts;
  if (!missing.empty()) parts.push_back("no answer from " + name_ranks(missing));
  if (!behind.empty()) parts.push_back(name_ranks(behind) + (behind == ahead ? " in another operation" : " behind"));
  if (!ahead.empty() && ahead != behind) parts.push_back(name_ranks(ahead) + " ahead");
  const auto finding = "NCCL's RAS finds " +
                       (parts.empty() ? "all counts of calls equal; it does not compare sizes" : join(parts, ", "));
  const auto& culprits = missing.empty() ? behind : missing;
  if (verdict.cause != Cause::hang || !verdict.ranks.empty() || culprits.empty()) {
    verdict.evidence.push_back(finding);
    return;
  }
  verdict = {
      .cause = missing.empty() && behind == ahead ? Cause::collective_mismatch : Cause::hang,
      .ranks = culprits,
      .summary = strf("all ranks wait, and {}", finding),
      .advice = "Every rank must make the same collective calls in the same order. See what that one did instead.",
      .snapshot = verdict.snapshot};
  show_rank(verdict, model, snapshot, *culprits.begin());
}

// PyTorch's errors say "internal error" or "unhandled system error", and leave the reason to NCCL's warning.
void add_warning(const JobModel& model, Verdict& verdict) {
  for (const auto& [rank, warnings] : model.nccl_warnings) {
    if (!verdict.ranks.empty() && !verdict.ranks.contains(rank)) continue;
    for (const auto& warning : warnings) {
      const auto meaning = meaning_of(warning);
      if (!meaning) continue;
      verdict.evidence.push_back(strf("NCCL warned in rank {}: {}", rank, warning));
      const bool is_vague = verdict.cause == Cause::unknown ||
                            (verdict.cause == Cause::exception && contains(lower_case(verdict.log_line), "nccl"));
      if (!is_vague || meaning->part == MessageRole::peer_gone) return;
      verdict.cause = meaning->cause;
      verdict.advice = meaning->advice;
      return;
    }
  }
}

}  // namespace

Verdict with_nccl_evidence(const JobModel& model, Verdict verdict) {
  if (verdict.cause != Cause::none) {
    add_ras(model, verdict);
    add_warning(model, verdict);
  }
  if (!model.nccl_benchmark) return verdict;
  const auto result = "nccl-tests: " + describe(*model.nccl_benchmark);
  if (verdict.cause == Cause::none && model.stopping) {
    verdict.summary += "; " + result;
  } else {
    verdict.evidence.push_back(result);
  }
  return verdict;
}

std::string socket_fallback(const JobModel& model) {
  if (model.manifest.nodes.size() < 2 || !model.inventories.contains("installed")) return {};
  for (const auto& [node, facts] : model.inventories.at("installed")) {
    const bool was_asked = variable_of(facts, "variable NCCL_IB_DISABLE") == "1" ||
                           lower_case(variable_of(facts, "variable NCCL_NET")) == "socket";
    const auto transports = model.nccl_transports.find(node);
    if (was_asked || transports == model.nccl_transports.end() || !transports->second.contains("NET/Socket") ||
        !model.health.contains(node))
      continue;
    for (const auto& port : model.health.at(node).latest.ports) {
      if (!port.active) continue;
      return strf(
          "NCCL uses TCP sockets on {}, though its RDMA port {} is up ({}). Check that libibverbs or the EFA "
          "plugin is installed, that /dev/infiniband is there, and NCCL_IB_HCA",
          model.host_of(node), port.name, port.rate);
    }
  }
  return {};
}

}  // namespace rankwatch
