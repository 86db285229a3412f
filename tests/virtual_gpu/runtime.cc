// libcudart.so.12. Its errors have the driver's numbers.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <string>
#include <utility>

#include "device.h"
#include "memory.h"

using namespace vgpu;

namespace {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

thread_local cudaError_t last_error = cudaSuccess;
thread_local LaunchShape next_launch;
std::atomic<const void*> sleep_kernel;

cudaError_t noted(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

template <typename Value>
cudaError_t answer(Value* to, std::type_identity_t<Value> value) {
  if (to != nullptr) *to = value;
  return cudaSuccess;
}

template <typename Handle>
std::shared_ptr<Graph>& graph_of(Handle handle) {
  return *reinterpret_cast<std::shared_ptr<Graph>*>(handle);
}

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

bool is_on_device(const void* pointer) {
  const auto block = block_of(pointer);
  return block && block->kind == Block::Kind::device;
}

int attribute_of(CUdevice_attribute attribute, int ordinal) {
  int value = 0;
  cuDeviceGetAttribute(&value, attribute, ordinal);
  return value;
}

cudaError_t allocate_as(Block::Kind kind, void** pointer, std::size_t bytes) {
  if (const CUresult error = Device::current().error()) return noted(error);
  *pointer = allocate(kind, bytes);
  return noted(*pointer != nullptr ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// Devices and errors

cudaError_t cudaDriverGetVersion(int* version) { return noted(cuDriverGetVersion(version)); }
cudaError_t cudaRuntimeGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDevice(int* ordinal) { return answer(ordinal, Device::current_ordinal()); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return answer(can, 0); }
cudaError_t cudaDeviceSynchronize() { return noted(cuCtxSynchronize()); }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetDeviceCount(int* count) {
  cuDeviceGetCount(count);
  return noted(cuInit(0));
}

cudaError_t cudaSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(Device::visible())) return noted(CUDA_ERROR_INVALID_DEVICE);
  Device::make_current(ordinal);
  Device::current();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return answer(value, attribute_of(static_cast<CUdevice_attribute>(attribute), ordinal));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int ordinal) {
  *device = {};
  std::strcpy(device->name, kModel);
  cuDeviceGetUuid(&device->uuid, ordinal);
  device->totalGlobalMem = kMemoryBytes;
  device->major = attribute_of(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal);
  device->multiProcessorCount = attribute_of(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal);
  device->warpSize = attribute_of(CU_DEVICE_ATTRIBUTE_WARP_SIZE, ordinal);
  device->maxThreadsPerBlock = attribute_of(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, ordinal);
  device->sharedMemPerBlock = attribute_of(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, ordinal);
  device->sharedMemPerBlockOptin = attribute_of(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, ordinal);
  device->pciBusID = attribute_of(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ordinal);
  device->sharedMemPerMultiprocessor = 167936;
  device->maxThreadsPerMultiProcessor = 2048;
  device->maxBlocksPerMultiProcessor = 32;
  device->regsPerBlock = device->regsPerMultiprocessor = 65536;
  device->l2CacheSize = 40 * kMib;
  device->maxThreadsDim[0] = device->maxThreadsDim[1] = 1024;
  device->maxThreadsDim[2] = 64;
  device->maxGridSize[0] = 2147483647;
  device->maxGridSize[1] = device->maxGridSize[2] = 65535;
  device->unifiedAddressing = device->canMapHostMemory = device->concurrentKernels = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int room, int ordinal) {
  std::snprintf(id, room, "0000:%02X:00.0", attribute_of(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ordinal));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetByPCIBusId(int* ordinal, const char* id) {
  const long bus = std::strtol(std::strchr(id, ':') + 1, nullptr, 16);
  for (*ordinal = 0; *ordinal < std::ssize(Device::visible()); ++*ordinal) {
    if (attribute_of(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, *ordinal) == bus) return cudaSuccess;
  }
  return noted(CUDA_ERROR_INVALID_DEVICE);
}

const char* cudaGetErrorString(cudaError_t error) {
  const char* text = nullptr;
  cuGetErrorString(static_cast<CUresult>(error), &text);
  return text;
}

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "cudaErrorMemoryAllocation";
    case cudaErrorInvalidDevice:
      return "cudaErrorInvalidDevice";
    case cudaErrorECCUncorrectable:
      return "cudaErrorECCUncorrectable";
    case cudaErrorIllegalAddress:
      return "cudaErrorIllegalAddress";
    default:
      return "cudaErrorUnknown";
  }
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult* status) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  *function = dlsym(driver, (std::string{name} + "_v2").c_str());
  if (*function == nullptr) *function = dlsym(driver, name);
  return answer(status, *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}

// Memory

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate_as(Block::Kind::device, pointer, bytes); }
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t) { return cudaMalloc(pointer, bytes); }
cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return allocate_as(Block::Kind::pinned, pointer, bytes); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) { return cudaMallocHost(pointer, bytes); }
cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) { return answer(device, host); }
cudaError_t cudaFree(void* pointer) { return noted(cuMemFree(address_of(pointer))); }
cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return noted(cuLaunchHostFunc(stream, release, pointer));
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned) {
  register_block(pointer, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  release(pointer);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  answer(free, kMemoryBytes - used_bytes(Device::current().gpu()));
  return answer(total, kMemoryBytes);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* facts, const void* pointer) {
  *facts = {};
  const auto block = block_of(pointer);
  if (!block) return cudaSuccess;
  facts->type = block->kind == Block::Kind::device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  facts->device = block->ordinal;
  facts->devicePointer = const_cast<void*>(pointer);
  if (facts->type == cudaMemoryTypeHost) facts->hostPointer = facts->devicePointer;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  if (!is_on_device(to)) return noted(cuMemcpyDtoHAsync(to, address_of(from), bytes, stream));
  if (!is_on_device(from)) return noted(cuMemcpyHtoDAsync(address_of(to), from, bytes, stream));
  return noted(cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, stream));
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return noted(cuStreamSynchronize(nullptr));
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return noted(cuMemsetD8Async(address_of(to), static_cast<unsigned char>(value), bytes, stream));
}
cudaError_t cudaMemset(void* to, int value, size_t bytes) { return cudaMemsetAsync(to, value, bytes, nullptr); }

// Streams and events. A destroyed stream is left to run dry.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  answer(least, 0);
  return answer(greatest, -5);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int priority) {
  return answer(stream, reinterpret_cast<cudaStream_t>(&Device::current().make_stream(priority)));
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* to) { return answer(to, stream_of(stream).priority); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return noted(cuStreamQuery(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return noted(cuStreamSynchronize(stream)); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return noted(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return noted(cuLaunchHostFunc(stream, function, argument));
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* argument, unsigned) {
  return noted(submit(stream, {.finish = [=](Time) { function(stream, cudaSuccess, argument); }}));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  auto* event = new Event{.device = &Device::current(), .blocking = (flags & cudaEventBlockingSync) != 0};
  return answer(handle, reinterpret_cast<cudaEvent_t>(event));
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return noted(cuEventRecord(event, stream)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return noted(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return noted(cuEventSynchronize(event)); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete reinterpret_cast<Event*>(event);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  const auto start = reinterpret_cast<Event*>(first)->mark.load();
  const auto end = reinterpret_cast<Event*>(second)->mark.load();
  if (!start || !end) return noted(CUDA_ERROR_INVALID_HANDLE);
  if (start->load() == Time{} || end->load() == Time{}) return cudaErrorNotReady;
  return answer(milliseconds, std::chrono::duration<float, std::milli>{end->load() - start->load()}.count());
}

// Kernels

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }

void __cudaRegisterFunction(void**, const void* kernel, char*, const char* name) {
  if (std::strstr(name, "11spin_kernelEl") != nullptr) sleep_kernel = kernel;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  next_launch = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  answer(grid, next_launch.grid);
  answer(block, next_launch.block);
  answer(shared_bytes, next_launch.shared_bytes);
  return answer(stream, next_launch.stream);
}

// The clock runs at 1 GHz, so the cycles of `torch.cuda._sleep` are nanoseconds.
cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t, cudaStream_t stream) {
  return noted(launch(stream, kernel == sleep_kernel ? Nanos{*static_cast<long*>(arguments[0])} : usual_kernel_time()));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  return noted(launch(config->stream, usual_kernel_time()));
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* kernel) {
  return answer(function, static_cast<cudaFunction_t>(const_cast<void*>(kernel)));
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* facts, const void*) {
  return answer(facts, {.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 80, .binaryVersion = 80});
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return answer(blocks, 2);
}

// Graphs. They have no nodes that a caller could see.

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  static std::atomic<unsigned long long> captures;
  auto* graph = new std::shared_ptr<Graph>{new Graph{.id = ++captures}};
  (*graph)->handle = reinterpret_cast<cudaGraph_t>(graph);
  stream_of(stream).graph = *graph;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* handle) {
  const auto graph = stream_of(stream).capture();
  if (!graph) return noted(CUDA_ERROR_ILLEGAL_STATE);
  graph->capturing = false;
  return answer(handle, graph->handle);
}

cudaError_t cudaStreamGetCaptureInfo_v3(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                        cudaGraph_t* handle, const cudaGraphNode_t** nodes,
                                        const cudaGraphEdgeData** edges, size_t* count) {
  const auto graph = stream_of(stream).capture();
  answer(id, graph ? graph->id : 0);
  answer(handle, graph ? graph->handle : nullptr);
  answer(nodes, nullptr);
  answer(edges, nullptr);
  answer(count, 0);
  return answer(status, graph ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                        cudaGraph_t* handle, const cudaGraphNode_t** nodes, size_t* count) {
  return cudaStreamGetCaptureInfo_v3(stream, status, id, handle, nodes, nullptr, count);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo_v2(stream, status, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return answer(count, nodes == nullptr ? graph_of(graph)->operations.size() : 0);
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* argument, cudaHostFn_t destroy, unsigned, unsigned) {
  return answer(object, reinterpret_cast<cudaUserObject_t>(new std::function<void()>{[=] { destroy(argument); }}));
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned, unsigned) {
  const std::unique_ptr<std::function<void()>> destructor{reinterpret_cast<std::function<void()>*>(object)};
  graph_of(graph)->destructors.push_back(*destructor);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  return answer(ready, reinterpret_cast<cudaGraphExec_t>(new std::shared_ptr<Graph>{graph_of(graph)}));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(ready, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) { return noted(cuGraphLaunch(graph, stream)); }

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete &graph_of(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete &graph_of(graph);
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
