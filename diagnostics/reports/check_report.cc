#include "diagnostics/reports/check_report.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

std::string summary_of(const NodeResult& node) {
  if (!node.reached) return "not reached";
  const auto& gpus = node.health.state.gpus;
  Strings parts{gpus.empty() ? node.tests.empty() ? "no GPU" : counted(node.tests.size(), "GPU")
                             : strf("{} x {}", gpus.size(), gpus.front().name)};
  if (node.facts.contains("driver")) parts.push_back("driver " + node.facts.at("driver"));
  if (node.facts.contains("library libnccl")) parts.push_back("NCCL " + node.facts.at("library libnccl"));
  const auto slowest = std::min_element(node.tests.begin(), node.tests.end(),
                                        [](const auto& a, const auto& b) { return a.gigaflops < b.gigaflops; });
  if (slowest != node.tests.end())
    parts.push_back(strf("memory and product tested, slowest {:.4g} GFLOP/s", slowest->gigaflops));
  return printable(join(parts, ", "));
}

std::string lines_of(const Remarks& remarks) {
  std::string text;
  for (const auto& problem : remarks.problems) text += strf("  PROBLEM: {}\n", problem);
  for (const auto& note : remarks.notes) text += strf("  note: {}\n", note);
  return text;
}

std::string range_of(const std::string& name, const std::vector<PairResult>& results) {
  std::vector<double> rates;
  for (const auto& result : results) {
    if (result.failure.empty()) rates.push_back(result.bytes_per_second);
  }
  if (rates.empty()) return {};
  std::sort(rates.begin(), rates.end());
  return strf("  {}, {}: {}{}\n", name, counted(rates.size(), "pair"), format_bandwidth(rates.front()),
              rates.size() == 1 ? "" : " to " + format_bandwidth(rates.back()));
}

}  // namespace

std::string text_check(const CheckResult& outcome) {
  std::string text;
  for (const auto& node : outcome.nodes) text += strf("{}: {}\n{}", node.host, summary_of(node), lines_of(node));
  auto across = range_of("TCP", outcome.tcp);
  if (outcome.bus_bytes_per_second)
    across += strf("  all-reduce over {} GPUs: results right, {:.2f} GB/s bus bandwidth\n", outcome.all_reduce_gpus,
                   *outcome.bus_bytes_per_second / 1e9);
  across += range_of("all-reduce", outcome.all_reduce_pairs) + lines_of(outcome);
  if (!across.empty()) text += "Together\n" + across;
  const auto count = outcome.problem_count();
  return text + (count == 0 ? "No problem was found.\n" : strf("{} found.\n", counted(count, "problem")));
}

}  // namespace rankwatch
