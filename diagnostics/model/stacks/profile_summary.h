// Classifies the stack samples of one rank: how often it waited for other ranks, and where it spent the rest.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

bool is_waiting(const ProfileSample& sample);

RankSummary summary_of(Rank rank, const Profile& profile);

}  // namespace rankwatch
