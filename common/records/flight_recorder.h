// PyTorch's flight recorder, in the JSON of a live rank and in the pickle of a dump file.
#pragma once

#include <string_view>

#include "common/records/stacks.h"

namespace rankwatch {

// The latest collectives of each group, oldest first. Throws Error for anything that is not a whole dump.
std::vector<Collective> read_flight_recorder(std::string_view dump);

std::vector<GroupStatus> read_group_status(std::string_view dump);

}  // namespace rankwatch
