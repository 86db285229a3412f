// The limits of setrlimit(2) that a job's launcher and agents would otherwise run into.
#pragma once

#include <cstddef>

namespace rankwatch {

// Raises the limit on open files as far as it may go, and makes a write past the limit on file size fail instead of
// ending the process. Call it before starting any thread.
void loosen_own_limits();

// For a child between fork and exec: it gets the limit on open files that this process started with.
void restore_users_limits();

std::size_t most_open_files();

}  // namespace rankwatch
