// The job was told to stop by `rankwatch stop` or a signal, or because the command that started it has ended.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::stop_request(const Situation& situation) {
  const auto& run = situation.model.run;
  const bool was_asked = run.was_stopped_for(StopCause::signal) || run.was_stopped_for(StopCause::launcher_killed) ||
                         run.was_stopped_for(StopCause::our_failure);
  if (!was_asked || run.evicted || situation.model.manifest.is_attached()) return {};
  return {
      {.role = FindingRole::context, .weight = 2, .cites = {cite(*run.stopping)}, .details = details::StopRequest{}}};
}

}  // namespace rankwatch
