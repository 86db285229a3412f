// InfiniBand, RoCE and EFA ports, as sysfs shows them. A counter is a request to the adapter, which may not answer.
#pragma once

#include <vector>

#include "common/records/gpus.h"

namespace rankwatch {

std::vector<RdmaPort> rdma_ports();

}  // namespace rankwatch
