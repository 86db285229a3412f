// Whether NCCL's data leaves a node over TCP, judged by the traffic of its ranks. NCCL says so itself only under
// NCCL_DEBUG=INFO.
#pragma once

#include "diagnostics/model/layout.h"
#include "diagnostics/model/timelines.h"

namespace rankwatch {

class TcpUse {
 public:
  void add(Node node, const Counters& counters, const Timelines& timelines, const JobLayout& layout);
  // Much data has passed in most readings. A side group on gloo, as for checkpoints, moves much data only now and then.
  [[nodiscard]] bool is_steady_on(Node node) const;

 private:
  struct Readings {
    std::int64_t since_first_call = 0;
    std::int64_t with_much_data = 0;
  };

  std::map<Node, Readings> nodes_;
};

}  // namespace rankwatch
