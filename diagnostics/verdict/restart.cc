#include "diagnostics/verdict/restart.h"

#include "common/base/strf.h"

namespace rankwatch {

RestartPlan plan_restart(const JobModel& model, const Verdict& verdict, bool has_spares) {
  const auto& manifest = model.manifest;
  const auto cause = model.run.stopping ? model.run.stopping->event.cause : StopCause::finished;
  const bool has_failed =
      cause == StopCause::failure || (cause == StopCause::hang && manifest.policy.on_hang == OnHang::restart);
  if (!has_failed || model.run.evicted || std::ssize(manifest.attempts) >= manifest.policy.max_restarts) return {};
  RestartPlan plan;
  if (verdict.cause == Cause::node_lost || verdict.cause == Cause::gpu_fault || verdict.cause == Cause::network)
    plan.at_fault = verdict.nodes;
  if (!model.run.start_failures.empty() && (plan.at_fault.empty() || !has_spares))
    return {.refusal = "it would fail to start in the same way"};
  // A hang and a silent node are found late; a death is heard of at once.
  const bool stood_still =
      cause == StopCause::hang || verdict.cause == Cause::node_lost || !model.run.lost_nodes.empty();
  PastAttempt attempt{.cause = std::string{name_of(verdict.cause)},
                      .summary = verdict.summary,
                      .ranks = {verdict.ranks.begin(), verdict.ranks.end()},
                      .length = model.run.latest,
                      .lost = model.run.latest - (stood_still ? model.timelines.last_moved() : model.run.now) +
                              (manifest.attempts.empty() ? 0ms : launch_time(model.run))};
  for (const Node node : verdict.nodes) attempt.hosts.push_back(model.layout.host_of(node));
  if (verdict.location && !verdict.error_type.empty() && plan.at_fault.empty())
    attempt.error = strf("{} at {}:{}", verdict.error_type, verdict.location->file, verdict.location->line);
  if (!attempt.error.empty() && !manifest.attempts.empty() && manifest.attempts.back().error == attempt.error)
    return {.refusal = strf("it has twice raised {}", printable(attempt.error))};
  plan.attempt = attempt;
  return plan;
}

Millis time_lost(const JobModel& model) {
  Millis lost = model.manifest.attempts.empty() ? 0ms : launch_time(model.run);
  for (const auto& attempt : model.manifest.attempts) lost += attempt.lost;
  return lost;
}

}  // namespace rankwatch
