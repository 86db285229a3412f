// The sentences of a profile.
#pragma once

#include "diagnostics/profile/job_profile.h"

namespace rankwatch {

// "0.45 s", "12 ms"
std::string format_step(double seconds);
// "8.0 Mbit/s"
std::string format_bit_rate(double bytes_per_second);

// "ranks 0-63 wait for input: decode_image (data.py:33), in 1 loader worker each"
std::string describe_bottleneck(const JobModel& model, const Bottleneck& bottleneck);
// "Without that wait a step would take 0.06 s. 7 of 8 cores are idle: raise num_workers."
std::string describe_remedy(const JobProfile& profile, const Bottleneck& bottleneck);
std::string describe_slowdown(const JobModel& model, const Slowdown& slowdown);
// The step's time and the first cause, in one line. Empty if neither is known.
std::string short_profile(const JobModel& model, const JobProfile& profile);

}  // namespace rankwatch
