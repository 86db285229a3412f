// The job is one of nccl-tests, and has printed its table.
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::benchmark(const Situation& situation) {
  const auto& result = situation.model.setup.nccl_benchmark;
  if (!result) return {};
  return {{.role = FindingRole::context, .cites = {cite(*result)}, .details = details::Benchmark{}}};
}

}  // namespace rankwatch
