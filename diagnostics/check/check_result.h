// The results of `check`, and the rules that tell problems from notes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/limit.h"
#include "common/records/check.h"
#include "diagnostics/check/narrowing.h"

namespace rankwatch {

struct Remarks {
  Strings problems;  // a job would likely fail or crawl
  Strings notes;
};

struct NodeResult : Remarks {
  std::string host;
  bool reached = false;
  std::optional<Millis> clock_offset;  // from the launcher's
  Environment facts;
  Health health;
  std::vector<Xid> xids;
  std::vector<GpuTest> tests;
  std::vector<LimitInForce> limits;
};

struct CheckResult : Remarks {
  std::vector<NodeResult> nodes;
  std::vector<PairResult> tcp;
  std::vector<PairResult> all_reduce_pairs;
  int all_reduce_gpus = 0;
  std::optional<double> bus_bytes_per_second;  // of the all-reduce over all GPUs

  [[nodiscard]] std::size_t problem_count() const;
};

// The node read its clock at some time between `asked` and `answered`, by ours.
void judge_clock(NodeResult& node, Millis read, Millis asked, Millis answered);
// After the node's health is known.
void judge_node(NodeResult& node, const CheckAnswer& findings, bool has_peers);
void judge_health(NodeResult& node, const Health& health);
void judge_gpu_tests(NodeResult& node, const CheckAnswer& findings);
// `test` is a name such as "TCP".
void judge_pairs(CheckResult& outcome, const Narrowing& narrowing, const std::string& test);
// Versions that differ, and GPUs that are slower than their like.
void compare_nodes(CheckResult& outcome);

// Another job is on its GPUs, which a test would take the memory from.
bool is_occupied(const Health& health);
// "9.4 Gbit/s"
std::string format_bandwidth(double bytes_per_second);

}  // namespace rankwatch
