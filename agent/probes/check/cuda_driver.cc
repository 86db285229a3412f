#include "agent/probes/check/cuda_driver.h"

#include <array>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "common/records/gpus.h"

namespace rankwatch {
namespace {

constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr unsigned kBlocks = 4096;
constexpr unsigned kThreads = 256;

}  // namespace

void CudaDriver::check(const char* name, int result) const {
  if (result == 0) return;
  const char* text = nullptr;
  library_.call("cuGetErrorName", result, &text);
  throw Error{strf("{} failed: {}", name, text != nullptr ? text : std::to_string(result))};
}

std::string CudaDriver::why_absent() const {
  if (!library_) return "there is no CUDA driver";
  const int result = library_.call("cuInit", 0U);
  if (result == kNoDevice || result == kStubLibrary) return "CUDA sees no GPU";
  check("cuInit", result);
  return {};
}

int CudaDriver::count() const {
  int count = 0;
  call("cuDeviceGetCount", &count);
  return count;
}

void CudaDriver::select(int index) {
  void* context = nullptr;
  call("cuDeviceGet", &device_, index);
  call("cuDevicePrimaryCtxRetain", &context, device_);
  call("cuCtxSetCurrent", context);
}

std::string CudaDriver::name() const {
  std::array<char, 256> text{};
  call("cuDeviceGetName", text.data(), int{text.size() - 1}, device_);
  return text.data();
}

std::string CudaDriver::uuid() const {
  std::array<char, 16> bytes{};
  call("cuDeviceGetUuid", bytes.data(), device_);
  return gpu_uuid({bytes.data(), bytes.size()});
}

std::uint64_t CudaDriver::free_bytes() const {
  std::size_t free = 0;
  std::size_t total = 0;
  call("cuMemGetInfo_v2", &free, &total);
  return free;
}

DevicePointer CudaDriver::allocate(std::uint64_t bytes) const {
  DevicePointer memory = 0;
  call("cuMemAlloc_v2", &memory, bytes);
  return memory;
}

void CudaDriver::launch_with(const char* kernel, std::vector<void*> arguments) const {
  void* function = nullptr;
  void* const none = nullptr;
  call("cuModuleGetFunction", &function, module_, kernel);
  call("cuLaunchKernel", function, kBlocks, 1U, 1U, kThreads, 1U, 1U, 0U, none, arguments.data(), none);
}

}  // namespace rankwatch
