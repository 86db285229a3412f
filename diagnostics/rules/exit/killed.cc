// A rank was ended by a signal that rankwatch did not send, with no sign of the kernel's OOM killer.
#include <csignal>

#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::killed(const Situation& situation) {
  return findings_of_exits(situation, Exit::How::signal, [](const Exit& exit) {
    // The kernel sends these two itself: for a write to a closed connection, and for a file over its limit.
    if (exit.signal == SIGPIPE)
      return Finding{.cause = Cause::network, .role = FindingRole::symptom, .confidence = Confidence::possible};
    return Finding{.cause = exit.signal == SIGXFSZ ? Cause::storage : Cause::killed,
                   .weight = kWeightOfLogged,
                   .is_own_doing = true};
  });
}

}  // namespace rankwatch
