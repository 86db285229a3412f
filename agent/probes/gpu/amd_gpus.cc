#include "agent/probes/gpu/amd_gpus.h"

#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/base/text.h"

namespace rankwatch {

int count_amd_gpus() {
  constexpr auto kNodes = "/sys/class/kfd/kfd/topology/nodes";
  int count = 0;
  for (const auto& node : list_directory(kNodes)) {
    // A processor is a node too, and has no SIMD units.
    for (const auto& line : split(read_file(strf("{}/{}/properties", kNodes, node)).value_or(""), "\n"))
      count += line.starts_with("simd_count ") && line != "simd_count 0" ? 1 : 0;
  }
  return count;
}

}  // namespace rankwatch
