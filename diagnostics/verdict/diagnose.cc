#include "diagnostics/verdict/diagnose.h"

#include <algorithm>
#include <csignal>

#include "common/base/strf.h"
#include "diagnostics/import/log_verdict.h"
#include "diagnostics/rules/attached.h"
#include "diagnostics/rules/failure.h"
#include "diagnostics/rules/gpu_evidence.h"
#include "diagnostics/rules/hang.h"
#include "diagnostics/rules/nccl_evidence.h"
#include "diagnostics/rules/slowness.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostCited = 8;

Verdict start_failure(const Evidence& evidence) {
  const auto& first = evidence.start_failures.front().event;
  Verdict verdict{.cause = first.unreachable   ? Cause::node_lost
                           : first.port_in_use ? Cause::rendezvous
                                               : Cause::environment,
                  .confidence = Confidence::certain,
                  .advice = first.hint};
  std::set<Node> alike;
  for (const auto& [time, node, failure] : evidence.start_failures) {
    verdict.nodes.insert(node);
    if (failure.what == first.what) alike.insert(node);
    if ((failure.what != first.what || failure.hint != first.hint) && verdict.evidence.size() < kMostCited) {
      verdict.evidence.push_back(
          strf("{}: {}{}", evidence.host_of(node), failure.what, failure.hint.empty() ? "" : "; " + failure.hint));
    }
  }
  verdict.summary = strf("cannot {} on {}: {}", evidence.manifest.is_attached() ? "attach" : "start",
                         evidence.name_hosts(alike), first.what);
  if (!evidence.launched) verdict.evidence.emplace_back("no rank was started on any node");
  return verdict;
}

// Silence takes seconds to notice, and a node's peers may fail sooner. One that still gave its stacks outlived them.
std::set<Node> silent_at_failure(const Evidence& evidence) {
  auto nodes = evidence.silent;
  const auto* snapshot = evidence.last_snapshot(Occasion::failure);
  for (const Node node : evidence.silent_later) {
    if (snapshot == nullptr || !snapshot->with_stacks.contains(node)) nodes.insert(node);
  }
  return nodes;
}

Verdict lost_node(const Evidence& evidence) {
  Verdict verdict{.cause = Cause::node_lost, .confidence = Confidence::certain};
  for (const auto& lost : evidence.lost_nodes) verdict.nodes.insert(lost.node);
  // A node that is silent when the job fails has been lost as far as its peers can tell.
  if (verdict.nodes.empty()) {
    verdict.nodes = silent_at_failure(evidence);
    verdict.confidence = Confidence::likely;
  }
  for (const Node node : verdict.nodes) verdict.ranks.merge(evidence.ranks_on(node));
  verdict.summary = strf("{} {} lost: {}", evidence.name_hosts(verdict.nodes), verdict.nodes.size() == 1 ? "is" : "are",
                         evidence.lost_nodes.empty() ? "it fell silent, and then other ranks failed"
                                                     : evidence.lost_nodes.front().event.why);
  verdict.evidence.push_back(strf("it ran {}", name_ranks(verdict.ranks)));
  verdict.advice =
      "Check its power, its network and its system log, or run without it. If it is only cut off, it ends its own "
      "ranks.";
  return verdict;
}

Verdict eviction(const Evicted& evicted) {
  const auto& notice = evicted.notice;
  const bool is_out_of_time = contains(notice, "TIME LIMIT");
  return {.cause = Cause::preempted,
          .confidence = contains(notice, "DUE TO") ? Confidence::certain : Confidence::likely,
          .summary = is_out_of_time                ? "Slurm ended the job at its time limit"
                     : contains(notice, "PREEMPT") ? "Slurm ended the job to make room for another"
                                                   : "Slurm ended the job: it was preempted, cancelled or out of time",
          .log_line = notice,
          .evidence = {"no rank had failed before"},
          .advice = is_out_of_time
                        ? "Resume from the last checkpoint. Ask for more time, or for a warning with `sbatch --signal`."
                        : "Resume from the last checkpoint. `sacct` gives Slurm's reason, and `sbatch --requeue` "
                          "starts the job again."};
}

Verdict healthy(const Evidence& evidence, const std::optional<Stall>& stall) {
  Verdict verdict{.summary = evidence.launched ? "no sign of trouble so far" : "no rank has started"};
  if (stall && stall->lasted >= evidence.manifest.policy.hang_timeout && !stall->waiters.empty())
    verdict.evidence.push_back(describe_pause(evidence, *stall));
  if (!evidence.silent.empty()) verdict.evidence.push_back(evidence.name_hosts(evidence.silent) + " does not answer");
  if (!evidence.stopping) return verdict;
  if (evidence.stopping->cause == StopCause::finished) {
    verdict.confidence = Confidence::certain;
    verdict.summary = evidence.world_size() == 1 ? "the rank exited with status 0"
                                                 : strf("all {} ranks exited with status 0", evidence.world_size());
    const auto& roles = evidence.manifest.roles;
    if (std::any_of(roles.begin(), roles.end(), [](const Role& role) { return role.serves; }))
      verdict.summary = "all ranks that must finish exited with status 0";
  } else if (evidence.stopping->cause == StopCause::signal) {
    verdict.summary =
        strf("the job was stopped on request ({}); no rank had failed", signal_name(evidence.stopping->signal));
  } else {
    verdict.summary = "the job was stopped because its launcher ended; no rank had failed";
  }
  return verdict;
}

Verdict first_that_holds(const Evidence& evidence) {
  if (evidence.evicted) return eviction(*evidence.evicted);
  if (!evidence.start_failures.empty()) return start_failure(evidence);
  if (!evidence.lost_nodes.empty()) return lost_node(evidence);
  if (auto verdict = failure_verdict(evidence))
    return !silent_at_failure(evidence).empty() && has_only_victims(evidence) ? lost_node(evidence) : *verdict;
  const auto stall = find_stall(evidence);
  if (stall && stall->is_hang()) return hang_verdict(evidence, *stall);
  auto verdict = straggler_verdict(evidence).value_or(healthy(evidence, stall));
  if (const auto decay = describe_decay(evidence); !decay.empty()) verdict.evidence.push_back(decay);
  return verdict;
}

}  // namespace

Verdict diagnose(const Evidence& evidence) {
  if (evidence.logs) return log_verdict(evidence);
  auto verdict = with_gpu_evidence(evidence, with_nccl_evidence(evidence, first_that_holds(evidence)));
  if (evidence.manifest.is_attached()) verdict = as_attached(evidence, verdict);
  verdict.nodes.merge(evidence.nodes_of(verdict.ranks));
  return verdict;
}

int exit_status_of(const Evidence& evidence, const Verdict& verdict) {
  const auto stopping = evidence.stopping.value_or(Stopping{});
  if (evidence.evicted) return kExitSignalBase + SIGTERM;
  if (stopping.cause == StopCause::finished || stopping.cause == StopCause::watched) return 0;
  if (stopping.cause == StopCause::hang) return kExitHang;
  if (stopping.signal != 0) return kExitSignalBase + stopping.signal;
  if (!evidence.start_failures.empty()) return evidence.start_failures.front().event.exit_status;
  if (verdict.cause == Cause::node_lost) return kExitOurFailure;
  std::optional<int> first;
  for (const auto& end : evidence.ends) {
    if (!end.event.failed()) continue;
    if (verdict.ranks.contains(end.event.rank)) return end.event.status().shell_status();
    if (!first) first = end.event.status().shell_status();
  }
  return first.value_or(kExitOurFailure);
}

}  // namespace rankwatch
