// What the rules about waiting share.
#pragma once

#include "diagnostics/model/groups.h"
#include "diagnostics/rules/finding.h"

namespace rankwatch {

// A finding about a wait, with its weight, its time, and the records of the stall if there is one. One that names no
// culprit weighs less.
Finding waiting_finding(const Situation& situation, Cause cause, RankSet culprits);

// Sets the finding's stack to that of a rank of the stall.
void show_rank(const Situation& situation, Finding& finding, Rank rank);

// The job is hung, and every rank waits for another.
bool all_ranks_wait(const Situation& situation);

// Dumps and notices show one moment. They count for a job that was not watched, or that is known not to go on.
bool may_trust_one_moment(const Situation& situation);

RankSet waiters_in(const Stall& stall, Wait wait);

// Ranks of the stall by their innermost function, or by all their lines.
RankGroups by_function(const Stall& stall, const RankSet& ranks);
RankGroups by_lines(const Stall& stall, const RankSet& ranks);

// Of ranks that hold the job up by waiting, the one whose stack is most likely to show the mistake.
Rank likeliest_stray(const Situation& situation, const RankSet& ranks);

// The first time-out that stands, or null.
const StandingError* first_timeout(const Situation& situation);

// Whether the waiter is in a collective, or its GPU is.
bool is_in_collective(const Situation& situation, Rank rank);

}  // namespace rankwatch
