// Finds a node on which NCCL uses TCP sockets, unasked, although an RDMA port there is up.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

struct SocketFallback {
  Node node = 0;
  RdmaPort port;
  bool is_inferred = false;  // from the ranks' traffic; NCCL has not said so
};

std::optional<SocketFallback> socket_fallback_on(const JobModel& model, Node node);
std::optional<SocketFallback> find_socket_fallback(const JobModel& model);

}  // namespace rankwatch
