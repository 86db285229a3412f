// A process of a rank got the signal of a fault, such as SIGSEGV.
#include <csignal>

#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::crash(const Situation& situation) {
  return findings_of_exits(situation, Exit::How::crash, [](const Exit& exit) {
    // A status of 128 and more may be a program's own, and a child's crash need not be why its parent failed.
    const bool is_seen = exit.end->event.signal == exit.signal ||
                         (exit.crash != nullptr && exit.end->event.code == kExitSignalBase + exit.signal);
    return Finding{.cause = Cause::crash,
                   .confidence = is_seen ? Confidence::certain : Confidence::likely,
                   .weight = kWeightOfSystem,
                   .is_own_doing = true,
                   .line = exit.error != nullptr && exit.signal == SIGABRT ? quote(*exit.error) : QuotedLine{}};
  });
}

}  // namespace rankwatch
