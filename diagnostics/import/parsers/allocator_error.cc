#include "diagnostics/import/parsers/allocator_error.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "common/base/strf.h"
#include "common/base/text.h"

namespace rankwatch {
namespace {

// Each size that stands between the two patterns.
std::vector<double> sizes_between(const std::string& line, std::string_view before, std::string_view after) {
  constexpr std::string_view kUnits = "bKMG";
  const RE2 pattern{strf(R"((?:{})(\d+(?:\.\d+)?) (bytes|[KMG]iB)(?:{}))", before, after), RE2::Latin1};
  std::vector<double> sizes;
  double number = 0;
  std::string unit;
  for (re2::StringPiece rest{line}; RE2::FindAndConsume(&rest, pattern, &number, &unit);)
    sizes.push_back(number * std::pow(1024, static_cast<int>(kUnits.find(unit.front())) - 3));
  return sizes;
}

}  // namespace

// Each pair of wordings is that of PyTorch 2.1 and later, and that of earlier releases.
std::optional<AllocatorError> parse_allocator_error(const std::string& line) {
  const auto size = [&](std::string_view before, std::string_view after) {
    const auto sizes = sizes_between(line, before, after);
    return sizes.empty() ? std::nullopt : std::optional{sizes.front()};
  };
  const auto requested = size("out of memory. Tried to allocate ", "");
  auto capacity = size("total capaci?ty of ", "");
  if (!capacity) capacity = size(" ", " total capacity");
  const auto free = size(" ", " is free| free");
  if (!requested || !capacity || !free) return std::nullopt;
  AllocatorError error{*requested, *capacity, *free};

  // In a container the driver's pids differ from the process's own, and it is then listed like any other.
  if (const auto own = size("this process has ", " memory in use")) {
    error.held_by_others = *capacity - *free - *own;
  } else if (const auto listed = sizes_between(line, R"(Process \d+ has )", " memory in use"); !listed.empty()) {
    error.held_by_others =
        std::accumulate(listed.begin(), listed.end(), 0.0) - *std::max_element(listed.begin(), listed.end());
  }

  const auto allocated = size(" ", " is allocated by PyTorch| already allocated");
  auto reserved = size(" ", " reserved in total");
  if (const auto unused = size(" ", " is reserved by PyTorch"); unused && allocated) reserved = *allocated + *unused;
  if (!allocated || !reserved) return error;
  error.outside_of_cache = *capacity - *free - *reserved;
  // Other tensors cannot use what the pool of a CUDA graph has reserved.
  if (!contains(line, "private pools")) error.unused_in_cache = *reserved - *allocated;
  return error;
}

}  // namespace rankwatch
