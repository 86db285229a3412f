#pragma once

#include <malloc.h>

namespace rankwatch {

// A job's output passes through buffers of up to 256 KiB. Left to itself, glibc hands their pages back to the kernel
// and faults them in again, over and over. Call this before any thread starts.
inline void keep_freed_buffers() {
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 8 << 20);
}

}  // namespace rankwatch
