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

Verdict start_failure(const JobModel& model) {
  const auto& first = model.start_failures.front().event;
  Verdict verdict{.cause = first.unreachable   ? Cause::node_lost
                           : first.port_in_use ? Cause::rendezvous
                                               : Cause::environment,
                  .confidence = Confidence::certain,
                  .advice = first.hint};
  std::set<Node> alike;
  for (const auto& [time, node, failure] : model.start_failures) {
    verdict.nodes.insert(node);
    if (failure.what == first.what) alike.insert(node);
    if ((failure.what != first.what || failure.hint != first.hint) && verdict.evidence.size() < kMostCited) {
      verdict.evidence.push_back(
          strf("{}: {}{}", model.host_of(node), failure.what, failure.hint.empty() ? "" : "; " + failure.hint));
    }
  }
  verdict.summary = strf("cannot {} on {}: {}", model.manifest.is_attached() ? "attach" : "start",
                         model.name_hosts(alike), first.what);
  if (!model.launched) verdict.evidence.emplace_back("no rank was started on any node");
  return verdict;
}

// Silence takes seconds to notice, and a node's peers may fail sooner. One that still gave its stacks outlived them.
std::set<Node> silent_at_failure(const JobModel& model) {
  auto nodes = model.silent;
  const auto* snapshot = model.last_snapshot(Occasion::failure);
  for (const Node node : model.silent_later) {
    if (snapshot == nullptr || !snapshot->with_stacks.contains(node)) nodes.insert(node);
  }
  return nodes;
}

Verdict lost_node(const JobModel& model) {
  Verdict verdict{.cause = Cause::node_lost, .confidence = Confidence::certain};
  for (const auto& lost : model.lost_nodes) verdict.nodes.insert(lost.node);
  // A node that is silent when the job fails has been lost as far as its peers can tell.
  if (verdict.nodes.empty()) {
    verdict.nodes = silent_at_failure(model);
    verdict.confidence = Confidence::likely;
  }
  for (const Node node : verdict.nodes) verdict.ranks.merge(model.ranks_on(node));
  verdict.summary = strf(
      "{} {} lost: {}", model.name_hosts(verdict.nodes), verdict.nodes.size() == 1 ? "is" : "are",
      model.lost_nodes.empty() ? "it fell silent, and then other ranks failed" : model.lost_nodes.front().event.why);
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

Verdict healthy(const JobModel& model, const std::optional<Stall>& stall) {
  Verdict verdict{.summary = model.launched ? "no sign of trouble so far" : "no rank has started"};
  if (stall && stall->lasted >= model.manifest.policy.hang_timeout && !stall->waiters.empty())
    verdict.evidence.push_back(describe_pause(model, *stall));
  if (!model.silent.empty()) verdict.evidence.push_back(model.name_hosts(model.silent) + " does not answer");
  if (!model.stopping) return verdict;
  if (model.stopping->cause == StopCause::finished) {
    verdict.confidence = Confidence::certain;
    verdict.summary = model.world_size() == 1 ? "the rank exited with status 0"
                                              : strf("all {} ranks exited with status 0", model.world_size());
    const auto& roles = model.manifest.roles;
    if (std::any_of(roles.begin(), roles.end(), [](const Role& role) { return role.serves; }))
      verdict.summary = "all ranks that must finish exited with status 0";
  } else if (model.stopping->cause == StopCause::signal) {
    verdict.summary =
        strf("the job was stopped on request ({}); no rank had failed", signal_name(model.stopping->signal));
  } else {
    verdict.summary = "the job was stopped because its launcher ended; no rank had failed";
  }
  return verdict;
}

Verdict first_that_holds(const JobModel& model) {
  if (model.evicted) return eviction(*model.evicted);
  if (!model.start_failures.empty()) return start_failure(model);
  if (!model.lost_nodes.empty()) return lost_node(model);
  if (auto verdict = failure_verdict(model))
    return !silent_at_failure(model).empty() && has_only_victims(model) ? lost_node(model) : *verdict;
  const auto stall = find_stall(model);
  if (stall && stall->is_hang()) return hang_verdict(model, *stall);
  auto verdict = straggler_verdict(model).value_or(healthy(model, stall));
  if (const auto decay = describe_decay(model); !decay.empty()) verdict.evidence.push_back(decay);
  return verdict;
}

}  // namespace

Verdict diagnose(const JobModel& model) {
  if (model.logs) return log_verdict(model);
  auto verdict = with_gpu_evidence(model, with_nccl_evidence(model, first_that_holds(model)));
  if (model.manifest.is_attached()) verdict = as_attached(model, verdict);
  verdict.nodes.merge(model.nodes_of(verdict.ranks));
  return verdict;
}

int exit_status_of(const JobModel& model, const Verdict& verdict) {
  const auto stopping = model.stopping.value_or(Stopping{});
  if (model.evicted) return kExitSignalBase + SIGTERM;
  if (stopping.cause == StopCause::finished || stopping.cause == StopCause::watched) return 0;
  if (stopping.cause == StopCause::hang) return kExitHang;
  if (stopping.signal != 0) return kExitSignalBase + stopping.signal;
  if (!model.start_failures.empty()) return model.start_failures.front().event.exit_status;
  if (verdict.cause == Cause::node_lost) return kExitOurFailure;
  std::optional<int> first;
  for (const auto& end : model.ends) {
    if (!end.event.failed()) continue;
    if (verdict.ranks.contains(end.event.rank)) return end.event.status().shell_status();
    if (!first) first = end.event.status().shell_status();
  }
  return first.value_or(kExitOurFailure);
}

}  // namespace rankwatch
