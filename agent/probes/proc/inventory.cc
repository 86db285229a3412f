#include "agent/probes/proc/inventory.h"

#include "common/base/strf.h"

namespace rankwatch {

Inventory loaded_libraries(const LocalJob& job) {
  Inventory inventory{.topic = "loaded"};
  for (const auto& [rank, processes] : processes_by_rank(job)) {
    for (const auto& process : processes) {
      for (const auto& mapping : mappings_of(process.pid)) {
        const auto name = base_name(mapping.path);
        if (starts_with_any(name, {"libcuda.", "libcudart", "libcudnn.", "libcublas.", "libnccl", "libmpi", "libfabric",
                                   "libucp"})) {
          inventory.facts.emplace(strf("library {}", name.substr(0, name.find(".so"))), mapping.path);
        }
      }
    }
  }
  return inventory;
}

}  // namespace rankwatch
