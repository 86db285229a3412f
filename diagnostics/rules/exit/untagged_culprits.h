// Which ranks an error in a log belongs to, when its own line does not say.
#pragma once

#include "diagnostics/model/situation.h"

namespace rankwatch {

using Errors = std::vector<const StandingError*>;

// By the launcher's report and the other ranks' complaints. `alike` are the errors of the kind of `lead`, with it.
RankSet culprits_of_untagged(const Situation& situation, const LogEvent& lead, const Errors& alike);

// Whether several ranks failed so. Open MPI names only the one that it heard of first.
bool is_first_of_several(const Situation& situation, const LogEvent& lead, const Errors& alike);

// Ranks that disagree on a collective name each other. The one that strayed is named by all the others.
RankSet rank_named_by_most(const Errors& alike);

// The one rank that did not complain about a peer, if all others did. The log may hold only a part of the job.
RankSet lone_silent_rank(const Situation& situation);

}  // namespace rankwatch
