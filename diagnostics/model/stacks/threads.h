// Which of a rank's threads and processes says what the rank is doing: its blocking thread.
//
// That is its main thread, unless this has handed its work on: a wrapper script or a container's runtime to the real
// program, a training loop to a loader's worker, an RPC server to a thread of its pool.
#pragma once

#include "common/records/stacks.h"

namespace rankwatch {

// Points into the RankStacks that it came from.
struct ThreadView {
  const ProcessStacks* process = nullptr;
  const ThreadStack* thread = nullptr;
  Frames frames;  // native and Python frames together, without those that a forked child has of its parent
};

std::vector<ThreadView> threads_of(const RankStacks& rank);

// It waits for a thread or task to finish, which may be running a library's code alone.
bool joins(const ThreadView& view);
// It has finished its own work, and serves the other ranks until they have too.
bool is_serving(const ThreadView& view);
// Whether it is a thread of PyTorch's autograd.
bool runs_backward(const ThreadView& view);

// From the main thread to the blocking thread, each waiting for the next. Empty if the rank could not be read.
std::vector<ThreadView> chain_to_blocking_thread(std::vector<ThreadView> threads);
inline std::vector<ThreadView> chain_to_blocking_thread(const RankStacks& rank) {
  return chain_to_blocking_thread(threads_of(rank));
}

}  // namespace rankwatch
