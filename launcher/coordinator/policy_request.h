// `rankwatch set`: the request that changes a live run's time-outs, and what follows a hang.
#pragma once

#include "launcher/coordinator/policy_change.h"
#include "launcher/members/members.h"
#include "launcher/watch/journal.h"

namespace rankwatch {

// Returns the run's policy from now on. Nothing if no coordinator answers. Throws Error if it refuses the change.
std::optional<Policy> ask_to_change_policy(const std::string& directory, const PolicyChange& change, Millis timeout);

// Records the change and tells the agents. Nothing if the line asks for something else. `first` is the policy that the
// run began with.
std::optional<std::string> answer_policy_request(Journal& journal, Members& fleet, const Policy& first,
                                                 std::string_view line);

}  // namespace rankwatch
