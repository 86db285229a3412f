// Finds what slows a job in a span of its run, and what mending each cause would gain. docs/profile.md gives the tests.
#pragma once

#include "diagnostics/rules/details.h"

namespace rankwatch {

enum class BottleneckKind { compute, input, communication, storage, gpu, link, host, gc };
constexpr std::array<std::string_view, 8> names_of(BottleneckKind /*unused*/) {
  return {"compute", "input", "communication", "storage", "gpu", "link", "host", "gc"};
}

struct Bottleneck {
  BottleneckKind kind = BottleneckKind::compute;
  double gain = 0;  // as a share of a step
  RankSet ranks;
  std::optional<Frame> place;  // in the user's code
  bool is_in_turn = false;     // each step has another slowest rank
  bool is_in_helper = false;   // `place` is of a loader's worker or of another thread
  int workers = 0;             // of each rank's loader
  int processors = 0;          // of a node
  int idle_processors = 0;
  double without_processor = 0;  // the share of the time
  std::vector<Backlog> links;
  details::GpuSlowdown gpu;  // points into the model
  std::string port;          // of RDMA, that NCCL does not use
  bool is_inferred = false;  // that NCCL uses sockets
};

// The share of a step that would go if that phase cost nothing.
double gain_without(const TimeTotals& totals, Phase phase);

// Those that would gain at least a tenth, the largest gain first.
std::vector<Bottleneck> find_bottlenecks(const JobModel& model, const TimeTotals& totals);

}  // namespace rankwatch
