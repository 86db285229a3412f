#include "diagnostics/verdict/diagnose.h"

#include <csignal>
#include <utility>

#include "diagnostics/verdict/wording/verdict_wording.h"

namespace rankwatch {

Verdict diagnose(const JobModel& model) {
  const Situation situation{model};
  return word_verdict(situation, decide(situation));
}

int exit_status_of(const JobModel& model, const Verdict& verdict) {
  const auto& run = model.run;
  const auto stopping = run.stopping ? run.stopping->event : Stopping{};
  if (run.evicted) return kExitSignalBase + SIGTERM;
  if (stopping.cause == StopCause::finished || stopping.cause == StopCause::watched) return 0;
  if (stopping.cause == StopCause::hang) return kExitHang;
  if (stopping.signal != 0) return kExitSignalBase + stopping.signal;
  if (!run.start_failures.empty()) return run.start_failures.front().event.exit_status;
  if (verdict.cause == Cause::node_lost || !run.lost_nodes.empty()) return kExitOurFailure;

  // The status is that of the culprit that failed first, else that of the first rank that failed.
  // Where the ranks were found below the commands, it is that of a command, and the culprit's node comes first.
  const bool are_found = model.layout.has_found_ranks();
  const auto order = [&](const Seen<RankEnded>& end) {
    return std::pair{are_found ? !verdict.nodes.contains(end.node) : !verdict.ranks.contains(end.event.rank), end.time};
  };
  const Seen<RankEnded>* first = nullptr;
  for (const auto& [rank, end] : are_found ? model.commands.ends : run.ends) {
    if (end.event.failed() && (first == nullptr || order(end) < order(*first))) first = &end;
  }
  return first != nullptr ? first->event.status().shell_status() : kExitOurFailure;
}

}  // namespace rankwatch
