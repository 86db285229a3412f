#include "diagnostics/import/parsers/nccl_tests.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

double real_in(const std::string& cell) { return std::strtod(cell.c_str(), nullptr); }

}  // namespace

bool NcclTestsReader::add(std::string_view line) {
  if (columns_.empty() && !contains(line, "#")) return false;
  const auto cells = split(line, " \t\r");
  if (contains(line, " algbw ") && contains(line, " busbw ")) {
    columns_.assign(std::find(cells.begin(), cells.end(), "time"), cells.end());
  } else if (contains(line, " Rank ") && contains(line, " Pid ")) {
    ++result.ranks_listed;
  } else if (contains(line, "# Avg bus bandwidth") && result.rows > 0) {
    result.average = real_in(cells.back());
    return true;
  } else if (!columns_.empty()) {
    return add_row(cells);
  }
  return false;
}

bool NcclTestsReader::add_row(const Strings& cells) {
  const auto type = std::find_if(cells.begin(), cells.end(), [](const std::string& cell) {
    return starts_with_any(cell, {"float", "half", "double", "bfloat", "int", "uint", "f8e"});
  });
  if (type - cells.begin() < 2 || cells.end() - type <= std::ssize(columns_)) return false;
  const auto bytes = parse_number<std::int64_t>(type[-2].substr(type[-2].rfind(':') + 1));
  if (!bytes || !parse_number<std::int64_t>(type[-1])) return false;
  ++result.rows;
  bool is_largest = *bytes >= result.largest_bytes;
  result.largest_bytes = std::max(result.largest_bytes, *bytes);
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    const auto& cell = cells[cells.size() - columns_.size() + column];
    if (columns_[column] == "busbw" && std::exchange(is_largest, false)) result.bus_bandwidth = real_in(cell);
    if (columns_[column] == "#wrong" && cell != "N/A")
      result.wrong = result.wrong.value_or(0) +
                     static_cast<std::int64_t>(std::clamp(real_in(cell) > 0 ? real_in(cell) : 0, 0.0, 1e12));
  }
  return true;
}

std::string describe(const NcclBenchmark& benchmark) {
  return strf("{:.2f} GB/s bus bandwidth at {} bytes{}; {}", benchmark.bus_bandwidth, benchmark.largest_bytes,
              benchmark.average ? strf(" ({:.2f} over all sizes)", *benchmark.average) : "",
              benchmark.wrong ? counted(*benchmark.wrong, "wrong result") : "results were not checked");
}

}  // namespace rankwatch
