// libcuda, whose memory is the host's. It runs the self-test's own kernels, as C++ on one thread.
#include <cuda.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

#include "tests/stand_ins/script.h"

namespace {

struct Dimension {
  unsigned x = 0;
};

Dimension blockIdx;
Dimension threadIdx;
constexpr Dimension kBlock{3};
constexpr Dimension kGrid{2};
int current = 0;

void atomicAdd(unsigned long long* sum, unsigned long long value) { *sum += value; }

template <typename... Arguments, std::size_t... Index>
void run(void (*kernel)(Arguments...), void** arguments, std::index_sequence<Index...> /*indices*/) {
  for (blockIdx.x = 0; blockIdx.x < kGrid.x; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < kBlock.x; ++threadIdx.x) kernel(*static_cast<Arguments*>(arguments[Index])...);
  }
}

}  // namespace

#define __device__
#define __global__
#define blockDim kBlock
#define gridDim kGrid
#include "agent/probes/check/kernels.cu"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult /*error*/, const char** name) {
  *name = "CUDA_ERROR_ECC_UNCORRECTABLE";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = kGpus;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = reinterpret_cast<CUcontext>(1L + device);
  return scripted("broken", device, 0) != 0 ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = static_cast<int>(reinterpret_cast<long>(context) - 1);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuDeviceGet(device, current); }

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "Stand-in GPU");
  return CUDA_SUCCESS;
}

#undef cuDeviceGetUuid
extern "C" CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::memcpy(uuid->bytes, uuid_of(device).data(), sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = *total = 256 << 10;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t bytes) {
  *memory = reinterpret_cast<CUdeviceptr>(std::calloc(bytes, 1));
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr memory) {
  std::free(reinterpret_cast<void*>(memory));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  std::memcpy(reinterpret_cast<void*>(to), from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  std::memcpy(to, reinterpret_cast<void*>(from), bytes);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = static_cast<CUmodule>(const_cast<void*>(image));
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(const_cast<char*>(name));
  const auto entry = std::string{".entry "} + name + "(";
  return std::strstr(reinterpret_cast<const char*>(module), entry.c_str()) != nullptr ? CUDA_SUCCESS
                                                                                      : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned /*x*/, unsigned /*y*/, unsigned /*z*/, unsigned /*width*/,
                        unsigned /*height*/, unsigned /*depth*/, unsigned /*shared*/, CUstream /*stream*/,
                        void** arguments, void** /*extra*/) {
  const std::string name = reinterpret_cast<const char*>(function);
  if (name == "write_pattern") {
    run(write_pattern, arguments, std::make_index_sequence<3>{});
    if (scripted("stuck-bit", current, 0) != 0) (*static_cast<unsigned**>(arguments[0]))[1000] |= 4;
  } else if (name == "check_pattern") {
    run(check_pattern, arguments, std::make_index_sequence<4>{});
  } else {
    const auto end =
        std::chrono::steady_clock::now() + std::chrono::milliseconds{scripted("milliseconds", current, 30)};
    run(multiply, arguments, std::make_index_sequence<4>{});
    (*static_cast<float**>(arguments[2]))[7] += static_cast<float>(scripted("miscounts", current, 0));
    std::this_thread::sleep_until(end);
  }
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
