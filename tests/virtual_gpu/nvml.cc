// libnvidia-ml.so.1, from the node's gauges and control files. What is not here answers "not supported".
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

#include "node.h"

using namespace vgpu;

namespace {

constexpr double kIdleWatts = 60;
constexpr double kWaitingWatts = 95;  // a kernel of NCCL's that polls
constexpr unsigned kLimitMilliwatts = 400000;

std::array<char, kMostGpus> handles;
std::size_t xids_told = 0;

nvmlDevice_t handle_of(long gpu) { return reinterpret_cast<nvmlDevice_t>(&handles.at(gpu)); }
int gpu_of(nvmlDevice_t device) { return static_cast<int>(reinterpret_cast<char*>(device) - handles.data()); }

nvmlReturn_t state_of(nvmlDevice_t device) {
  return read_faults(gpu_of(device)).lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

template <typename Value>
nvmlReturn_t answer(nvmlDevice_t device, Value* to, std::type_identity_t<Value> value) {
  *to = value;
  return state_of(device);
}

unsigned percent_of(nvmlDevice_t device, int Usage::*share) {
  int total = 0;
  for (const auto& user : users_of(gpu_of(device))) total += user.*share;
  return std::min(total, 100);
}

template <typename Process>
nvmlReturn_t list_processes(nvmlDevice_t device, unsigned* count, Process* list) {
  const auto users = users_of(gpu_of(device));
  const bool fits = users.size() <= *count;
  *count = users.size();
  if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (const auto& user : users) *list++ = {.pid = static_cast<unsigned>(user.pid), .usedGpuMemory = user.bytes};
  return state_of(device);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }
nvmlReturn_t nvmlInit() { return NVML_SUCCESS; }
nvmlReturn_t nvmlInitWithFlags(unsigned) { return NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Not Supported";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* text, unsigned room) {
  std::snprintf(text, room, "575.57.08");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpu_count();
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (index >= static_cast<unsigned>(gpu_count())) return NVML_ERROR_INVALID_ARGUMENT;
  return answer(handle_of(index), device, handle_of(index));
}
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(std::strtol(std::strchr(id, ':') + 1, nullptr, 16) - kFirstBus, device);
}
nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* id, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByPciBusId_v2(id, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) { return answer(device, index, gpu_of(device)); }

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* text, unsigned room) {
  std::snprintf(text, room, "%s", kModel);
  return state_of(device);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* text, unsigned room) {
  std::string name = "GPU";
  const auto uuid = uuid_of(gpu_of(device));
  for (std::size_t index = 0; index < uuid.size(); ++index) {
    if (index == 0 || index == 4 || index == 6 || index == 8 || index == 10) name += '-';
    name += {"0123456789abcdef"[uuid[index] / 16], "0123456789abcdef"[uuid[index] % 16]};
  }
  std::snprintf(text, room, "%s", name.c_str());
  return state_of(device);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {.bus = static_cast<unsigned>(kFirstBus + gpu_of(device))};
  std::snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
  return state_of(device);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  *minor = 0;
  return answer(device, major, 8);
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t, nvmlGpuP2PCapsIndex_t,
                                    nvmlGpuP2PStatus_t* status) {
  return answer(device, status, NVML_P2P_STATUS_NOT_SUPPORTED);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* width) { return answer(device, width, 16); }
nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* width) { return answer(device, width, 16); }
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* to) { return answer(device, to, 4); }

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  const auto used = used_bytes(gpu_of(device));
  return answer(device, memory, {.total = kMemoryBytes, .free = kMemoryBytes - used, .used = used});
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* list) {
  return list_processes(device, count, list);
}

// PyTorch asks this for its message when memory runs out.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_v1_t* list) {
  return list_processes(device, count, list);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return answer(
      device, rates,
      {.gpu = percent_of(device, &Usage::busy_percent), .memory = percent_of(device, &Usage::computing_percent) / 2});
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  const double busy = percent_of(device, &Usage::busy_percent) / 100.0;
  const double computing = percent_of(device, &Usage::computing_percent) / 100.0;
  const double watts =
      (1 - busy) * kIdleWatts + (busy - computing) * kWaitingWatts + computing * read_faults(gpu_of(device)).watts;
  return answer(device, milliwatts, static_cast<unsigned>(1000 * watts));
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* milliwatts) {
  return answer(device, milliwatts, kLimitMilliwatts);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned* celsius) {
  return answer(device, celsius, read_faults(gpu_of(device)).hot ? 91 : 48);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* reasons) {
  constexpr auto kThermal = nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown;
  return answer(device, reasons, read_faults(gpu_of(device)).hot ? kThermal : 0);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t,
                                         unsigned long long* count) {
  const auto counts = [&](const Xid& xid) {
    return type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && xid.gpu == gpu_of(device) && xid.code == kXidDoubleBitError;
  };
  return answer(device, count, std::ranges::count_if(read_xids(), counts));
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* values) {
  for (int index = 0; index < count; ++index) values[index].nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
  return state_of(device);
}

// A process has one set of events, with the Xids of all GPUs from then on.
nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  xids_told = read_xids().size();
  *set = reinterpret_cast<nvmlEventSet_t>(&xids_told);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long, nvmlEventSet_t) {
  return state_of(device);
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t, nvmlEventData_t* event, unsigned milliseconds) {
  if (read_xids().size() <= xids_told) std::this_thread::sleep_for(std::chrono::milliseconds{milliseconds});
  const auto xids = read_xids();
  if (xids.size() <= xids_told) return NVML_ERROR_TIMEOUT;
  const Xid xid = xids[xids_told++];
  *event = {handle_of(xid.gpu), nvmlEventTypeXidCriticalError, static_cast<unsigned long long>(xid.code)};
  return NVML_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
