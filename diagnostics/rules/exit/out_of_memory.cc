// The kernel's OOM killer struck when a process of the rank was killed.
#include <array>

#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::out_of_memory(const Situation& situation) {
  return findings_of_exits(situation, Exit::How::out_of_memory, [](const Exit& exit) {
    // The node's count names no victim, the control group's names the job, and the kernel's log names the process.
    constexpr std::array kBySign{Confidence::possible, Confidence::possible, Confidence::likely, Confidence::certain};
    return Finding{.cause = Cause::host_oom,
                   .confidence = kBySign.at(static_cast<std::size_t>(exit.end->event.oom)),
                   .weight = kWeightOfSystem,
                   .is_own_doing = true};
  });
}

}  // namespace rankwatch
