// The pictures of a profile: the steps' time, a heat map of the ranks, and a flame graph. Each is empty if it has no
// data.
#pragma once

#include "diagnostics/profile/job_profile.h"
#include "diagnostics/reports/html/markup.h"

namespace rankwatch {

Html step_plot_of(const JobProfile& profile);
Html heat_map_of(const JobProfile& profile);
Html flame_graph_of(const JobProfile& profile, const PlaceTable& places);

}  // namespace rankwatch
