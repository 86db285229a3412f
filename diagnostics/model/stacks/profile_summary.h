// Boils a profile of looks at a rank down to how much it waits, and where it spends the rest.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

RankSummary summary_of(Rank rank, const Profile& profile);

// Whether every rank was seen at work, past its start-up and outside any pause.
bool shows_steady_work(const ProfileSummary& pace);

}  // namespace rankwatch
