// Boils a burst of looks at a rank down to how much it waits, and where it spends the rest.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

RankPace pace_of(Rank rank, const Burst& burst);

// Whether every rank was seen at work, past its start-up and outside any pause.
bool shows_steady_work(const Pace& pace);

}  // namespace rankwatch
