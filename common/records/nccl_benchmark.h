// The result of one of nccl-tests' programs. Bandwidths are in GB/s.
#pragma once

#include <cstdint>
#include <optional>

#include "common/base/fields.h"

namespace rankwatch {

struct NcclBenchmark {
  static constexpr auto kType = "nccl_benchmark";
  int rows = 0;
  int ranks_listed = 0;
  std::int64_t largest_bytes = 0;
  double bus_bandwidth = 0;           // at the largest size, out of place
  std::optional<double> average;      // over all sizes
  std::optional<std::int64_t> wrong;  // nothing if the results were not checked
  RANKWATCH_FIELDS(rows, ranks_listed, largest_bytes, bus_bandwidth, average, wrong)
};

}  // namespace rankwatch
