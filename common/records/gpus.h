// The state of GPUs and RDMA ports, from whichever tool. What the tool did not say stays empty.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/duration.h"
#include "common/base/fields.h"
#include "common/base/rank_set.h"
#include "common/base/text.h"

namespace rankwatch {

struct GpuProcess {
  Pid pid = 0;
  std::string command;
  std::optional<int> memory_mib;
  std::optional<Rank> rank;
  bool is_stray = false;  // its rank has only a context here, and works on another GPU
  RANKWATCH_FIELDS(pid, command, memory_mib, rank, is_stray)
};

struct Gpu {
  std::string name;
  std::string pci;
  std::string uuid;
  std::optional<int> memory_used_mib;
  std::optional<int> memory_total_mib;
  std::optional<int> utilization_percent;
  std::optional<int> temperature_celsius;
  std::optional<int> power_watts;
  std::optional<int> power_limit_watts;
  std::optional<int> clock_mhz;     // of its multiprocessors
  std::optional<Millis> throttled;  // for heat or by the power brake, since the driver was loaded
  std::optional<int> pcie_width;
  std::optional<int> pcie_max_width;
  std::optional<int> ecc_uncorrected;  // since the driver was loaded
  std::optional<int> nvlinks_up;
  std::optional<int> nvlink_errors;
  std::optional<bool> remap_pending;
  std::optional<bool> retirement_pending;
  bool remap_failed = false;
  bool lost = false;
  bool shows_error = false;     // nvidia-smi prints ERR! for a value
  std::string recovery_action;  // that the driver asks for
  int mig_devices = 0;
  Strings clock_reasons;  // the active ones, such as "hw_slowdown"
  std::vector<GpuProcess> processes;
  std::vector<Rank> ranks;  // that have used it at any time
  RANKWATCH_FIELDS(name, pci, uuid, memory_used_mib, memory_total_mib, utilization_percent, temperature_celsius,
                   power_watts, power_limit_watts, pcie_width, pcie_max_width, ecc_uncorrected, nvlinks_up,
                   nvlink_errors, remap_pending, retirement_pending, remap_failed, lost, shows_error, recovery_action,
                   mig_devices, clock_reasons, processes, ranks, clock_mhz, throttled)
};

struct Gpus {
  std::string driver_version;
  std::vector<Gpu> gpus;
  std::optional<int> attached;  // how many the tool says there are: more than it lists, if its output is cut
  RANKWATCH_FIELDS(driver_version, gpus, attached)
};

// A port of an InfiniBand, RoCE or EFA adapter.
struct RdmaPort {
  std::string name;  // "mlx5_0:1"
  bool active = false;
  std::string rate;
  std::map<std::string, std::int64_t> errors;  // the counters of faults that are not 0
  RANKWATCH_FIELDS(name, active, rate, errors)
};

// One reading of a node's GPUs and RDMA ports.
struct Health {
  static constexpr auto kType = "health";
  Gpus state;
  std::vector<RdmaPort> ports;
  std::string problem;       // why there are no GPUs
  bool driver_hung = false;  // the reading is overdue
  std::string xml;           // from nvidia-smi, where NVML is missing; it is parsed before the record is made
  bool from_tool = false;
  RANKWATCH_FIELDS(state, ports, problem, driver_hung, xml, from_tool)
};

// An error that the GPU's driver has reported.
struct Xid {
  static constexpr auto kType = "xid";
  std::string pci;  // as short_pci gives it
  int xid = 0;
  std::string line;  // of the kernel's log; empty if NVML told of it
  RANKWATCH_FIELDS(pci, xid, line)
};

// "00000000:9B:00.0" is "0000:9b:00", as in the kernel's log.
std::string short_pci(std::string_view address);

// CUDA's 16 bytes, as NVML writes them.
std::string gpu_uuid(std::string_view bytes);

// From a line of the kernel's log, whatever stands in front of "NVRM:".
std::optional<Xid> parse_xid(std::string_view line);

}  // namespace rankwatch
