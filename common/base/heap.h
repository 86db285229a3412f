#pragma once

#include <malloc.h>

namespace rankwatch {

// A job's output passes through buffers of up to 256 KiB. Left to itself, glibc hands their pages back to the kernel
// and faults them in again, over and over. Call this before any thread starts.
inline void keep_freed_buffers() {
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 8 << 20);
}

// ZeroMQ aborts when it gets no memory. So all threads share one heap, which has room to spare: glibc would map 64 MiB
// for each thread at its first allocation, and that fails long before memory runs out. Call this before any thread
// starts.
inline void keep_room_in_heap() {
  ::mallopt(M_ARENA_MAX, 1);
  ::mallopt(M_TOP_PAD, 8 << 20);
}

}  // namespace rankwatch
