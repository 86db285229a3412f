// Watches the node's GPUs for the daemon, between jobs too.
#pragma once

#include <string>

namespace rankwatch {

// Writes each Health and Xid to the standard output, as a framed Reply, until the standard input ends.
void monitor_gpus(const std::string& bundle);

}  // namespace rankwatch
