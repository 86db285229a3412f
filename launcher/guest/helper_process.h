// What each forked process of a copy of `watch` does first.
#pragma once

#include <sys/types.h>

#include <set>

namespace rankwatch {

// It takes the name, and keeps only these descriptors; the other standard ones lead to /dev/null. With a `parent` it
// leaves the terminal's session, and dies when that process does.
void become_helper(const char* name, const std::set<int>& kept, pid_t parent = 0);

}  // namespace rankwatch
