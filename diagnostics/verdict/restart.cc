#include "diagnostics/verdict/restart.h"

#include "common/base/strf.h"

namespace rankwatch {

bool is_fault_of_nodes(Cause cause) {
  return cause == Cause::node_lost || cause == Cause::gpu_fault || cause == Cause::network;
}

bool may_pass_on_retry(Cause cause) {
  return is_fault_of_nodes(cause) || cause == Cause::rendezvous || cause == Cause::preempted || cause == Cause::hang ||
         cause == Cause::killed || cause == Cause::storage;
}

PastAttempt past_attempt(const JobModel& model, const Verdict& verdict) {
  // A hang and a silent node are found late; a death is heard of at once.
  const bool stood_still = verdict.cause == Cause::hang || model.run.was_stopped_for(StopCause::hang) ||
                           verdict.cause == Cause::node_lost || !model.run.lost_nodes.empty();
  PastAttempt attempt{
      .cause = std::string{name_of(verdict.cause)},
      .summary = verdict.summary,
      .ranks = {verdict.ranks.begin(), verdict.ranks.end()},
      .length = model.run.latest - model.commands.attempt_began_at,
      .lost = model.run.latest - (stood_still ? model.timelines.last_moved() : model.run.now) +
              (model.manifest.attempts.empty() || !model.relaunches.empty() ? 0ms : launch_time(model.run))};
  if (const auto steps = model.steps.steps()) {
    attempt.starting = std::max(steps->began_at - model.commands.attempt_began_at, 0ms);
    attempt.training = steps->spans.back().until - steps->began_at - steps->stalled;
    const bool was_restarted = !model.past_attempts().empty();
    attempt.lost = std::max(attempt.length - *attempt.training - (was_restarted ? 0ms : *attempt.starting), 0ms);
  }
  for (const Node node : verdict.nodes) attempt.hosts.push_back(model.layout.host_of(node));
  return attempt;
}

RestartPlan plan_restart(const JobModel& model, const Verdict& verdict, bool has_spares) {
  const auto& manifest = model.manifest;
  const auto cause = model.run.stopping ? model.run.stopping->event.cause : StopCause::finished;
  const bool has_failed =
      cause == StopCause::failure || (cause == StopCause::hang && manifest.policy.on_hang == OnHang::restart);
  if (!has_failed || model.run.evicted || std::ssize(manifest.attempts) >= manifest.policy.max_restarts) return {};
  RestartPlan plan;
  if (is_fault_of_nodes(verdict.cause)) plan.at_fault = verdict.nodes;
  if (!model.run.start_failures.empty() && (plan.at_fault.empty() || !has_spares))
    return {.refusal = "it would fail to start in the same way"};
  auto attempt = past_attempt(model, verdict);
  if (verdict.location && !verdict.error_type.empty() && plan.at_fault.empty())
    attempt.error = strf("{} at {}:{}", verdict.error_type, verdict.location->file, verdict.location->line);
  if (!attempt.error.empty() && !manifest.attempts.empty() && manifest.attempts.back().error == attempt.error)
    return {.refusal = strf("it has twice raised {}", printable(attempt.error))};
  plan.attempt = attempt;
  return plan;
}

Millis time_lost(const JobModel& model) {
  Millis lost = model.manifest.attempts.empty() ? 0ms : launch_time(model.run);
  // Starting up again lasts until the first step.
  if (const auto steps = model.past_attempts().empty() ? std::nullopt : model.steps.steps())
    lost = std::max(steps->began_at - model.commands.attempt_began_at, 0ms);
  for (const auto& attempt : model.past_attempts()) lost += attempt.lost;
  return lost;
}

}  // namespace rankwatch
