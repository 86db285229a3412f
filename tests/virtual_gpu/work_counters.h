// The counters in pinned memory through which NCCL's kernels tell the host that they have started and ended. libnccl
// turns them into a profiler's KernelCh events. The layouts are private to NCCL: see its src/include/device.h.
#pragma once

#include "device.h"

namespace vgpu {

// Makes the kernel keep those counters. `launched_with` points to the arguments that libnccl gave it.
Operation with_work_counters(Operation kernel, const void* launched_with);

}  // namespace vgpu
