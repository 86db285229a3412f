// The answer to "why did this job die or hang?". docs/verdicts.md explains each class.
#pragma once

#include <array>

#include "common/records/manifest.h"
#include "common/records/stacks.h"

namespace rankwatch {

enum class Cause {
  none,
  exception,
  crash,
  killed,
  early_exit,
  hang,
  collective_mismatch,
  straggler,
  gpu_oom,
  host_oom,
  cuda_error,
  gpu_fault,
  network,
  rendezvous,
  node_lost,
  environment,
  storage,
  preempted,
  numeric,
  unknown
};
constexpr std::array<std::string_view, 20> names_of(Cause /*unused*/) {
  return {"none",      "exception",   "crash",    "killed",     "early-exit", "hang",    "collective-mismatch",
          "straggler", "gpu-oom",     "host-oom", "cuda-error", "gpu-fault",  "network", "rendezvous",
          "node-lost", "environment", "storage",  "preempted",  "numeric",    "unknown"};
}

enum class Confidence { certain, likely, possible };
constexpr std::array<std::string_view, 3> names_of(Confidence /*unused*/) { return {"certain", "likely", "possible"}; }

template <typename Enum>
std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

struct Verdict {
  Cause cause = Cause::none;
  RankSet ranks;  // the culprits, never the victims
  std::set<Node> nodes;
  Confidence confidence = Confidence::likely;
  std::string summary;
  std::optional<Frame> location;
  Frames stack;
  std::string stack_owner;  // such as "rank 2 on n2, process 4711"
  std::string log_line;
  std::string chain;  // who waits for whom
  Strings evidence;
  std::string advice;
  int snapshot = 0;  // the one that it rests on

  void set_stack(Frames frames, std::string owner);
};

}  // namespace rankwatch
