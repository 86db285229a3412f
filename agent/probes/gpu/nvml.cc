#include "agent/probes/gpu/nvml.h"

#include <array>
#include <cstdint>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

// The layouts and numbers of nvml.h, which no distribution has in its main archive.
constexpr int kInsufficientSize = 7;
constexpr int kGpuIsLost = 15;
constexpr int kResetRequired = 16;
constexpr int kUnknownError = 999;
constexpr std::uint64_t kXidEvents = 8;
constexpr unsigned kMostLinks = 36;
constexpr unsigned kRecoveryActionField = 230;
// Replays, recoveries and CRC errors; then, from Blackwell on, link recoveries that succeeded and failed.
constexpr std::array kLinkErrorFields{161U, 162U, 163U, 213U, 214U};
// Nanoseconds of slowdown for heat, by the driver and by the hardware, and by the power brake.
constexpr std::array kThrottledFields{269U, 270U, 271U};
constexpr std::array kRecoveryActions{"", "Reset", "Reboot", "Drain P2P", "Drain and Reset", "Recover the IMEX domain"};
constexpr std::array kClockReasons{
    "idle",       "applications_clocks_setting", "sw_power_cap",        "hw_slowdown",
    "sync_boost", "sw_thermal_slowdown",         "hw_thermal_slowdown", "hw_power_brake_slowdown"};

struct PciInfo {
  std::array<char, 16> legacy_id;
  std::array<unsigned, 5> numbers;
  std::array<char, 32> id;
};

struct MemoryInfo {
  unsigned version = sizeof(MemoryInfo) | 2U << 24U;
  std::uint64_t total = 0;
  std::uint64_t reserved = 0;
  std::uint64_t free = 0;
  std::uint64_t used = 0;
};

struct ProcessEntry {
  unsigned pid;
  std::uint64_t memory;  // all ones if it is not known
  std::array<unsigned, 2> instance;
};

struct FieldValue {
  unsigned field = 0;
  unsigned scope = 0;
  std::array<std::int64_t, 2> times{};
  int type = 0;
  int result = -1;
  std::uint64_t value = 0;
};

struct EventData {
  void* device;
  std::uint64_t type;
  std::uint64_t data;
  std::array<unsigned, 2> instance;
};

int mib(std::uint64_t bytes) { return static_cast<int>(bytes >> 20U); }

}  // namespace

std::string Nvml::start() {
  if (const int result = library_.call("nvmlInit_v2"); result != 0)
    return "NVML cannot start: " + library_.describe("nvmlErrorString", result);
  started_ = true;
  const auto text_of = [&](const char* function, auto... device) {
    std::array<char, 256> text{};
    library_.call(function, device..., text.data(), unsigned{text.size() - 1});
    return printable(text.data());
  };
  driver_version_ = text_of("nvmlSystemGetDriverVersion");
  unsigned count = 0;
  library_.call("nvmlDeviceGetCount_v2", &count);
  library_.call("nvmlEventSetCreate", &events_);
  for (unsigned index = 0; index < std::min(count, 256U); ++index) {
    auto& [handle, gpu] = devices_.emplace_back();
    // A control group may hide a GPU. Any other refusal is a GPU that has gone.
    constexpr int kNoPermission = 4;
    if (const int result = library_.call("nvmlDeviceGetHandleByIndex_v2", index, &handle); result != 0) {
      gpu.lost = true;
      if (result == kNoPermission) devices_.pop_back();
      continue;
    }
    gpu.name = text_of("nvmlDeviceGetName", handle);
    gpu.uuid = text_of("nvmlDeviceGetUUID", handle);
    if (PciInfo pci{}; library_.call("nvmlDeviceGetPciInfo_v3", handle, &pci) == 0) gpu.pci = lower_case(pci.id.data());
    if (events_ != nullptr) library_.call("nvmlDeviceRegisterEvents", handle, kXidEvents, events_);
  }
  return {};
}

// A node of eight GPUs has about a thousand such fields, so each GPU's are asked for in one call.
void Nvml::read_links_and_fields(void* handle, Gpu& gpu) const {
  std::vector<FieldValue> fields{{.field = kRecoveryActionField}};
  for (const unsigned field : kThrottledFields) fields.push_back({.field = field});
  for (unsigned link = 0; link < kMostLinks; ++link) {
    int is_up = 0;
    if (library_.call("nvmlDeviceGetNvLinkState", handle, link, &is_up) != 0) break;
    gpu.nvlinks_up = gpu.nvlinks_up.value_or(0) + (is_up != 0 ? 1 : 0);
    for (const unsigned field : kLinkErrorFields) fields.push_back({.field = field, .scope = link});
  }
  if (library_.call("nvmlDeviceGetFieldValues", handle, static_cast<int>(fields.size()), fields.data()) != 0) return;
  for (const auto& answer : fields) {
    const auto small = static_cast<int>(answer.value & 0xFFFFFFU);  // its type may have 32 bits or 64
    if (answer.result != 0) continue;
    if (answer.field == kRecoveryActionField) {
      if (small > 0 && small < std::ssize(kRecoveryActions)) gpu.recovery_action = kRecoveryActions.at(small);
    } else if (answer.field >= kThrottledFields.front()) {
      gpu.throttled = gpu.throttled.value_or(0ms) + Millis{answer.value / 1000000};
    } else {
      gpu.nvlink_errors = gpu.nvlink_errors.value_or(0) + small;
    }
  }
}

void Nvml::read_processes(void* handle, const LocalJob& job, Gpu& gpu) const {
  std::vector<ProcessEntry> entries;
  unsigned count = 32;
  int result = kInsufficientSize;
  for (int attempt = 0; attempt < 3 && result == kInsufficientSize; ++attempt) {
    entries.resize(count = 2 * std::min(count, 1U << 16U));
    result = library_.call("nvmlDeviceGetComputeRunningProcesses_v3", handle, &count, entries.data());
    if (result == VendorLibrary::kNoSuchFunction)
      result = library_.call("nvmlDeviceGetComputeRunningProcesses_v2", handle, &count, entries.data());
  }
  entries.resize(result == 0 ? std::min<std::size_t>(count, entries.size()) : 0);
  for (const auto& entry : entries) {
    auto& process = gpu.processes.emplace_back(GpuProcess{.pid = static_cast<int>(entry.pid)});
    if (entry.memory != UINT64_MAX) process.memory_mib = mib(entry.memory);
    if (const auto root = root_above(process.pid, job)) process.rank = root->rank;
    // Only the process's name is read: another user's arguments may hold secrets, and reading them may never return.
    if (const auto info = read_process(process.pid)) process.command = info->name;
  }
}

Gpu Nvml::read(const Device& device, const LocalJob& job) const {
  auto gpu = device.identity;
  if (gpu.lost) return gpu;
  int successes = 0;
  int unknown_errors = 0;
  const auto succeeds = [&](const char* function, auto... arguments) {
    const int result = gpu.lost ? kGpuIsLost : library_.call(function, device.handle, arguments...);
    gpu.lost = result == kGpuIsLost;
    unknown_errors += result == kUnknownError ? 1 : 0;
    successes += result == 0 ? 1 : 0;
    if (result == kResetRequired) gpu.recovery_action = "Reset";
    return result == 0;
  };
  const auto number = [&](const char* function, unsigned divisor, auto... arguments) {
    unsigned value = 0;
    return succeeds(function, arguments..., &value) ? std::optional{static_cast<int>(value / divisor)} : std::nullopt;
  };
  if (MemoryInfo memory; succeeds("nvmlDeviceGetMemoryInfo_v2", &memory)) {
    gpu.memory_total_mib = mib(memory.total);
    gpu.memory_used_mib = mib(memory.used);
  } else if (std::array<std::uint64_t, 3> old{}; succeeds("nvmlDeviceGetMemoryInfo", old.data())) {
    gpu.memory_total_mib = mib(old[0]);
    gpu.memory_used_mib = mib(old[2]);
  }
  if (std::array<unsigned, 2> load{}; succeeds("nvmlDeviceGetUtilizationRates", load.data()))
    gpu.utilization_percent = load[0];
  gpu.temperature_celsius = number("nvmlDeviceGetTemperature", 1, 0);
  gpu.power_watts = number("nvmlDeviceGetPowerUsage", 1000);
  gpu.power_limit_watts = number("nvmlDeviceGetEnforcedPowerLimit", 1000);
  gpu.clock_mhz = number("nvmlDeviceGetClockInfo", 1, 1 /* of the multiprocessors */);
  gpu.pcie_width = number("nvmlDeviceGetCurrPcieLinkWidth", 1);
  gpu.pcie_max_width = number("nvmlDeviceGetMaxPcieLinkWidth", 1);
  if (std::uint64_t errors = 0; succeeds("nvmlDeviceGetTotalEccErrors", 1 /* uncorrected */, 0 /* volatile */, &errors))
    gpu.ecc_uncorrected = static_cast<int>(std::min<std::uint64_t>(errors, INT32_MAX));
  if (std::array<unsigned, 4> rows{};
      succeeds("nvmlDeviceGetRemappedRows", rows.data(), &rows[1], &rows[2], &rows[3])) {
    gpu.remap_pending = rows[2] != 0;
    gpu.remap_failed = rows[3] != 0;
  }
  if (const auto pending = number("nvmlDeviceGetRetiredPagesPendingStatus", 1)) gpu.retirement_pending = *pending != 0;
  std::uint64_t reasons = 0;
  if (!succeeds("nvmlDeviceGetCurrentClocksEventReasons", &reasons))
    succeeds("nvmlDeviceGetCurrentClocksThrottleReasons", &reasons);
  for (std::size_t bit = 0; bit < kClockReasons.size(); ++bit) {
    if ((reasons >> bit & 1U) != 0) gpu.clock_reasons.emplace_back(kClockReasons.at(bit));
  }
  // A GPU that has fallen off the bus may answer every call with "Unknown Error". It did give its UUID at the start.
  gpu.lost |= unknown_errors > successes && !gpu.uuid.empty();
  if (gpu.lost) return gpu;
  read_links_and_fields(device.handle, gpu);
  read_processes(device.handle, job, gpu);
  return gpu;
}

std::vector<Xid> Nvml::new_xids() const {
  std::vector<Xid> xids;
  EventData event{};
  for (int count = 0;
       events_ != nullptr && count < 1000 && library_.call("nvmlEventSetWait_v2", events_, &event, 0U) == 0; ++count) {
    for (const auto& device : devices_) {
      if (device.handle == event.device && event.type == kXidEvents)
        xids.push_back({.pci = short_pci(device.identity.pci), .xid = static_cast<int>(event.data)});
    }
  }
  return xids;
}

GpuReading Nvml::read(const LocalJob& job) {
  GpuReading reading{.has_nvml = static_cast<bool>(library_)};
  if (library_ && !started_) reading.health.problem = start();
  reading.xids = new_xids();
  reading.health.state.driver_version = driver_version_;
  for (const auto& device : devices_) reading.health.state.gpus.push_back(read(device, job));
  return reading;
}

}  // namespace rankwatch
