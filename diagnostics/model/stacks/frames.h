// One list of frames out of a thread's native and Python stacks, and questions about such lists.
#pragma once

#include "common/records/stacks.h"

namespace rankwatch {

// Python's frames stand in for those of its interpreter.
Frames merged_frames(const ThreadStack& thread);

// A forked worker carries its parent's frames under its own; these are the frames without them.
Frames since_fork(Frames frames);

Frames own_frames(const Frames& frames);

// A frame of the library that we load into ranks, which holds a dying process for its snapshot.
bool is_our_handler(const Frame& frame);

// The outermost frames in which two stacks differ. One is null where its stack has ended.
std::pair<const Frame*, const Frame*> first_difference(const Frames& ours, const Frames& theirs);

// Tells one call chain from another. With `locals`, it also tells one pass through a loop from the next.
Fingerprint place_of(const Frames& frames, bool locals = false);

// "load_shard (train.py:41)", "poll (libc.so.6)".
std::string describe(const Frame& frame);

}  // namespace rankwatch
