// libnvidia-ml, for the agent and for NCCL.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <cstdio>
#include <cstring>

#include "tests/stand_ins/script.h"

namespace {

constexpr unsigned long long kMib = 1 << 20;
constexpr unsigned kLinks = 4;

std::array<char, kGpus> devices;
std::array<bool, kGpus> registered;
std::size_t events_told = 0;

nvmlDevice_t device_at(long index) { return reinterpret_cast<nvmlDevice_t>(&devices.at(index)); }
int index_of(nvmlDevice_t device) { return static_cast<int>(reinterpret_cast<char*>(device) - devices.data()); }

nvmlReturn_t state_of(nvmlDevice_t device) {
  while (!scripted("hang").empty()) usleep(50000);
  if (scripted("unknown-error", index_of(device), 0) != 0) return NVML_ERROR_UNKNOWN;
  return scripted("lost", index_of(device), 0) != 0 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

template <typename Value>
nvmlReturn_t answer(nvmlDevice_t device, Value* value, const char* word, long otherwise) {
  *value = static_cast<Value>(scripted(word, index_of(device), otherwise));
  return state_of(device);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvmlReturn_t nvmlInit_v2() { return scripted("mismatch").empty() ? NVML_SUCCESS : NVML_ERROR_LIB_RM_VERSION_MISMATCH; }
nvmlReturn_t nvmlInit() { return nvmlInit_v2(); }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "Driver/library version mismatch" : "Not Supported";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::snprintf(text, size, "%ld.65.06", scripted("driver", 0, 580));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = kGpus;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return state_of(*device = device_at(index));
}
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* id, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(std::strtol(std::strchr(id, ':') + 1, nullptr, 16) - kFirstBus, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  return answer(device, index, "", index_of(device));
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* text, unsigned size) {
  std::snprintf(text, size, "Stand-in GPU");
  return state_of(device);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* text, unsigned size) {
  const auto uuid = uuid_of(index_of(device));
  std::snprintf(text, size, "GPU-%02x%02x%02x00-0000-0000-0000-000000000000", uuid[0], uuid[1], uuid[2]);
  return state_of(device);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {};
  std::snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, kFirstBus + index_of(device), 0);
  return state_of(device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  memory->total = 80000 * kMib;
  memory->used = 4 * kMib;
  for (const auto& [gpu, pid, mib] : scripted("process")) memory->used += gpu == index_of(device) ? mib * kMib : 0;
  return state_of(device);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* list) {
  unsigned found = 0;
  for (const auto& [gpu, pid, mib] : scripted("process")) {
    if (gpu == index_of(device) && found++ < *count) list[found - 1] = {static_cast<unsigned>(pid), mib * kMib};
  }
  const bool fits = found <= *count;
  *count = found;
  return fits ? state_of(device) : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return answer(device, &rates->gpu, "busy", 0);
}
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) {
  return answer(device, power, "milliwatts", 130000);
}
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* limit) {
  return answer(device, limit, "", 700000);
}
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return answer(device, width, "width", 16);
}
nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return answer(device, width, "", 16);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned* celsius) {
  return sensor == NVML_TEMPERATURE_GPU ? answer(device, celsius, "", 41) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                         unsigned long long* count) {
  const bool is_wanted = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
  return is_wanted ? answer(device, count, "ecc", 0) : answer(device, count, "", 999);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected, unsigned* uncorrected,
                                       unsigned* pending, unsigned* failed) {
  *corrected = *uncorrected = 1;
  answer(device, pending, "remap-pending", 0);
  return answer(device, failed, "remap-failed", 0);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* reasons) {
  *reasons = nvmlClocksEventReasonSwPowerCap |
             (scripted("hot", index_of(device), 0) != 0 ? nvmlClocksThrottleReasonHwThermalSlowdown : 0);
  return state_of(device);
}

// NCCL cannot work with links that lead nowhere, so a GPU has them only where a test says how many are up.
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* state) {
  const long up = scripted("nvlinks", index_of(device), -1);
  *state = link < up ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
  return up < 0 || link >= kLinks ? NVML_ERROR_NOT_SUPPORTED : state_of(device);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* values) {
  for (auto* value = values; value < values + count; ++value) {
    value->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    if (value->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
      value->nvmlReturn = answer(device, &value->value.uiVal, "recovery", 0);
    if (value->fieldId == NVML_FI_DEV_NVLINK_ERROR_DL_CRC && value->scopeId == 1)
      value->nvmlReturn = answer(device, &value->value.ullVal, "crc", 0);
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = reinterpret_cast<nvmlEventSet_t>(&events_told);
  events_told = scripted("xid").size();  // NVML has no history
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t /*set*/) {
  registered.at(index_of(device)) = (types & nvmlEventTypeXidCriticalError) != 0;
  return state_of(device);
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t /*set*/, nvmlEventData_t* event, unsigned /*milliseconds*/) {
  const auto xids = scripted("xid");
  if (events_told >= xids.size() || !registered.at(xids[events_told][0])) return NVML_ERROR_TIMEOUT;
  const auto& xid = xids[events_told++];
  *event = {device_at(xid[0]), nvmlEventTypeXidCriticalError, static_cast<unsigned long long>(xid[1])};
  return NVML_SUCCESS;
}

// The rest is for NCCL.
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  *minor = 0;
  return answer(device, major, "", 8);
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t /*other*/, nvmlGpuP2PCapsIndex_t /*index*/,
                                    nvmlGpuP2PStatus_t* status) {
  return answer(device, status, "", NVML_P2P_STATUS_NOT_SUPPORTED);
}

nvmlReturn_t nvmlDeviceGetNvLinkCapability(nvmlDevice_t /*device*/, unsigned /*link*/,
                                           nvmlNvLinkCapability_t /*capability*/, unsigned* /*result*/) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo(nvmlDevice_t /*device*/, unsigned /*link*/, nvmlPciInfo_t* /*pci*/) {
  return NVML_ERROR_NOT_SUPPORTED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
