// Says what a sleeping thread waits on, from the arguments of its system call.
#pragma once

#include "agent/probes/proc/sharing.h"

namespace rankwatch {

// Nothing for a thread that is in no system call.
std::optional<SystemCall> describe_call(const ProcessCapture& process, const ThreadCapture& thread,
                                        const Sharing& sharing);

}  // namespace rankwatch
