// In a container with its own PID namespace, a thread knows itself by another id than the one that we see.
#pragma once

#include <string_view>

#include "common/base/ids.h"

namespace rankwatch {

// What gettid(2) gives the thread, from the text of its `status` file. It is `tid` if the kernel does not say.
int inner_tid_in(std::string_view status, int tid);
// What getpid(2) gives the process.
int inner_pid_of(Pid pid);
// Our id for the thread of this process that knows itself as `inner_tid`. It never waits.
int outer_tid_of(Pid pid, int inner_tid);

// Whether our pids are the ones that the kernel's log has.
bool is_in_first_pid_namespace();

}  // namespace rankwatch
