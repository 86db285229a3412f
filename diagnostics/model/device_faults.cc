#include "diagnostics/model/device_faults.h"

namespace rankwatch {

GpuFaults faults_between(const Gpu& before, const Gpu& now) {
  const auto rise = [](std::optional<int> from, std::optional<int> to) { return from && to > from ? *to - *from : 0; };
  return {.lost = now.lost && !before.lost,
          .ecc_errors = rise(before.ecc_uncorrected, now.ecc_uncorrected),
          .remap_failed = now.remap_failed && !before.remap_failed,
          .recovery_action = before.recovery_action.empty() ? now.recovery_action : "",
          .nvlinks_down = rise(now.nvlinks_up, before.nvlinks_up)};
}

PortFaults faults_between(const RdmaPort& before, const RdmaPort& now) {
  PortFaults faults{.went_down = before.active && !now.active};
  for (const auto& [name, count] : now.errors) {
    const auto rise = count - (before.errors.contains(name) ? before.errors.at(name) : 0);
    if (rise > 0 && before.active) faults.rises[name] = rise;
  }
  return faults;
}

GpuFaults faults_of(const Gpu& gpu) { return faults_between({.ecc_uncorrected = 0}, gpu); }

Strings hardware_slowdowns(const Gpu& gpu) {
  auto reasons = gpu.clock_reasons;
  std::erase_if(reasons, [](const std::string& one) { return !one.ends_with("_slowdown") || one.starts_with("sw_"); });
  return reasons;
}

bool needs_repair(const Gpu& gpu) {
  return faults_of(gpu).any() || gpu.remap_pending.value_or(false) || gpu.retirement_pending.value_or(false) ||
         !hardware_slowdowns(gpu).empty() || gpu.nvlink_errors > 0;
}

bool is_under_load(const Gpu& gpu, std::optional<int> usual_watts) {
  return gpu.power_limit_watts > 0 &&
         gpu.power_watts > std::max(*gpu.power_limit_watts * 2 / 5, usual_watts.value_or(0) * 2 / 3);
}

}  // namespace rankwatch
