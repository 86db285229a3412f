// One list of frames out of a thread's native and Python stacks, and questions about such lists.
#pragma once

#include "common/records/stacks.h"

namespace rankwatch {

// Python's frames stand in for those of its interpreter.
Frames merged_frames(const ThreadStack& thread);

// A forked worker carries its parent's frames under its own; these are the frames without them.
Frames since_fork(Frames frames);

Frames own_frames(const Frames& frames);

// The library frames that the user's code has called: everything inside its innermost frame.
Frames library_call(const Frames& frames);

// Tells one call chain from another. With `locals`, it also tells one pass through a loop from the next.
Fingerprint place_of(const Frames& frames, bool locals = false);

// "load_shard (train.py:41)", "poll (libc.so.6)".
std::string describe(const Frame& frame);

}  // namespace rankwatch
