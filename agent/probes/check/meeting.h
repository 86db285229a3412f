// How the nodes of one check find each other.
#pragma once

#include <vector>

#include "common/base/unique_fd.h"
#include "common/records/check.h"

namespace rankwatch {

// For the leader, `each` connections from every follower; for a follower, as many to the leader. Whoever does not know
// the check's password is turned away. Throws Error.
std::vector<UniqueFd> meet(const CheckOrder& check, int each);

}  // namespace rankwatch
