// The table that nccl-tests prints, whatever a launcher has put in front of its lines.
#pragma once

#include <string>
#include <string_view>

#include "common/base/text.h"
#include "common/records/nccl_benchmark.h"

namespace rankwatch {

class NcclTestsReader {
 public:
  // Whether the line told anything new.
  bool add(std::string_view line);

  NcclBenchmark result;  // it has no rows until the table has begun

 private:
  bool add_row(const Strings& cells);

  Strings columns_;  // from the first time on; versions differ in these and in the ones before
};

// "235.26 GB/s bus bandwidth at 8192 MiB, 0 wrong results"
std::string describe(const NcclBenchmark& benchmark);

}  // namespace rankwatch
