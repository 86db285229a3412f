// Tests of a node's GPUs, with nothing but the driver and a libnccl. They throw Error.
#pragma once

#include <string>

#include "common/records/check.h"

namespace rankwatch {

// On each GPU: a pattern through most of its memory, and a timed matrix product with a known answer.
CheckAnswer check_gpus();

// Runs an all-reduce over all GPUs of this node and of the other nodes that connect to the leader.
CheckAnswer check_all_reduce(const CheckOrder& check);

// "2.28.9"; empty if there is no libnccl.
std::string nccl_version();

}  // namespace rankwatch
