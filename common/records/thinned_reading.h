// Reads a long run in bounded time, for what needs only a sample of its profiles.
#pragma once

#include <functional>

#include "common/records/run_directory.h"

namespace rankwatch {

// As `read_records`. But before the last part of a large file, it takes only an even sample of the profiles, and no
// counters, polls or readings of the GPUs.
void read_thinned_records(const std::string& directory, const Manifest& manifest,
                          const std::function<void(const Record&)>& take);

}  // namespace rankwatch
