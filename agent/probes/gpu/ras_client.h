// Asks NCCL's own monitor, RAS, how the job stands. A query has crashed jobs, so it is for a job that hangs.
#pragma once

#include <string>

namespace rankwatch {

// `address` is as in NCCL_RAS_ADDR, and on this node. Waits for a few seconds. Empty if no rank answers.
std::string ask_ras(const std::string& address, bool as_json);

}  // namespace rankwatch
