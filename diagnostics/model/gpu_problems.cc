#include "diagnostics/model/gpu_problems.h"

#include "common/base/strf.h"

namespace rankwatch {

Strings problems_of(const Gpu& gpu) {
  auto problems = faults_since({.ecc_uncorrected = 0}, gpu);
  if (gpu.remap_pending.value_or(false)) problems.emplace_back("a bad row of memory awaits a reset");
  if (gpu.retirement_pending.value_or(false)) problems.emplace_back("a bad page of memory awaits a reset");
  for (const auto& reason : gpu.clock_reasons) {
    if (reason.ends_with("_slowdown")) problems.push_back(reason);
  }
  // A GPU that idles may narrow its link to save power.
  if (gpu.pcie_width && gpu.pcie_width < gpu.pcie_max_width && (gpu.utilization_percent > 0 || gpu.ecc_uncorrected))
    problems.push_back(strf("its PCIe link is x{} of x{}", *gpu.pcie_width, *gpu.pcie_max_width));
  if (gpu.nvlink_errors > 0) problems.push_back(counted(*gpu.nvlink_errors, "NVLink error"));
  if (gpu.shows_error) problems.emplace_back("nvidia-smi shows ERR!");
  return problems;
}

Strings faults_since(const Gpu& before, const Gpu& now) {
  Strings faults;
  if (now.lost) faults.emplace_back("the driver has lost it");
  if (before.ecc_uncorrected && now.ecc_uncorrected > before.ecc_uncorrected)
    faults.push_back(counted(*now.ecc_uncorrected - *before.ecc_uncorrected, "uncorrected ECC error"));
  if (now.remap_failed && !before.remap_failed) faults.emplace_back("row remapping failed");
  if (!now.recovery_action.empty() && before.recovery_action.empty())
    faults.push_back("the driver asks for: " + now.recovery_action);
  if (now.nvlinks_up && now.nvlinks_up < before.nvlinks_up)
    faults.push_back(counted(*before.nvlinks_up - *now.nvlinks_up, "NVLink") + " went down");
  return faults;
}

Strings faults_since(const RdmaPort& before, const RdmaPort& now) {
  Strings faults;
  if (before.active && !now.active) faults.emplace_back("went down");
  for (const auto& [name, count] : now.errors) {
    const auto rise = count - (before.errors.contains(name) ? before.errors.at(name) : 0);
    if (rise > 0 && before.active) faults.push_back(strf("{} +{}", name, rise));
  }
  return faults;
}

bool is_under_load(const Gpu& gpu) {
  return gpu.power_limit_watts > 0 && gpu.power_watts > *gpu.power_limit_watts * 2 / 5;
}

}  // namespace rankwatch
