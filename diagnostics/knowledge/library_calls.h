// What the frames of communication libraries and GPU runtimes say about a thread. All knowledge of their names is here.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

struct LibraryWait {
  Wait wait = Wait::none;
  std::string call;
  std::optional<Rank> peer;
};

// `frames` are merged frames.
LibraryWait library_wait(const Frames& frames, bool sleeping);

// It has finished its own work, and serves the other ranks until they have too.
bool is_serving(const Frames& frames);

// A communication library's own thread, which may poll whether or not the job moves.
bool is_library_poller(const ThreadStack& thread);

// It wakes on a library's timer, which says nothing of the job.
bool is_on_library_timer(const Frames& frames);

}  // namespace rankwatch
