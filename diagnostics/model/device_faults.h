// What has gone wrong with a GPU or an RDMA port between two readings.
#pragma once

#include "common/records/gpus.h"

namespace rankwatch {

// These end or stall a job.
struct GpuFaults {
  bool lost = false;
  int ecc_errors = 0;  // uncorrected ones
  bool remap_failed = false;
  std::string recovery_action;
  int nvlinks_down = 0;

  [[nodiscard]] bool any() const {
    return lost || ecc_errors > 0 || remap_failed || !recovery_action.empty() || nvlinks_down > 0;
  }
};

struct PortFaults {
  bool went_down = false;
  std::map<std::string, std::int64_t> rises;  // of its counters of errors

  [[nodiscard]] bool any() const { return went_down || !rises.empty(); }
  // A port that is up again at the next reading shows that it was down only by its counter.
  [[nodiscard]] bool lost_link() const { return went_down || rises.contains("link_downed"); }
};

GpuFaults faults_between(const Gpu& before, const Gpu& now);
PortFaults faults_between(const RdmaPort& before, const RdmaPort& now);
// Those that a single reading shows, however old.
GpuFaults faults_of(const Gpu& gpu);

// The reasons for which the hardware, and not the driver's power management, has lowered its clocks.
Strings hardware_slowdowns(const Gpu& gpu);
// Whether an operator has to act on it.
bool needs_repair(const Gpu& gpu);
// A kernel that only waits shows as 100 % busy too, but draws about a fifth of the power limit. A small GPU draws a
// larger share, so its draw while the job moved counts too, where that is known.
bool is_under_load(const Gpu& gpu, std::optional<int> usual_watts);

}  // namespace rankwatch
