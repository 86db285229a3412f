// libcuda.so.1: the calls that can wait, so that stacks show them under their real names, and those that PyTorch, NCCL
// and profilers look up.
#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <set>
#include <string>

#include "device.h"
#include "memory.h"

using namespace vgpu;

namespace {

constexpr double kPcieBytesPerNanosecond = 25;
constexpr double kMemoryBytesPerNanosecond = 1000;

Event& event_of(CUevent handle) { return *reinterpret_cast<Event*>(handle); }
bool is_reached(const Event::Mark& mark) { return !mark || mark->load() != Time{}; }

CUcontext context_of(int ordinal) { return reinterpret_cast<CUcontext>(&Device::at(ordinal)); }

template <typename Value>
CUresult answer(Value* to, std::type_identity_t<Value> value) {
  if (to != nullptr) *to = value;
  return CUDA_SUCCESS;
}

CUresult move_bytes(CUstream stream, std::size_t bytes, double speed, std::function<void()> move) {
  const Nanos duration = 2us + Nanos{static_cast<long>(static_cast<double>(bytes) / speed)};
  Operation operation{.run = [duration](Time start, const Faults&) { return start + duration; }};
  if (bytes <= kMostBytesMoved) operation.finish = [move = std::move(move)](Time) { move(); };
  return submit(stream, std::move(operation));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// Stands behind every function that is not written out. `build` makes those.
int vgpu_does_nothing(const char* name) {
  static const bool tracing = setting("VGPU_TRACE", 0) != 0;
  static std::mutex mutex;
  static auto& told = *new std::set<std::string>;
  const std::lock_guard lock{mutex};
  if (tracing && told.insert(name).second) std::fprintf(stderr, "vgpu: %s does nothing\n", name);
  return 0;
}

CUresult cuInit(unsigned) { return Device::visible().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return answer(count, static_cast<int>(Device::visible().size())); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, ordinal); }

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::memcpy(uuid->bytes, uuid_of(Device::visible().at(device)).data(), sizeof uuid->bytes);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) { return cuDeviceGetUuid(uuid, device); }

// Whatever is not named is not supported: virtual memory management, multicast, GPUDirect.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return answer(value, 8);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return answer(value, 108);
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return answer(value, 32);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return answer(value, 1024);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return answer(value, 49152);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return answer(value, 166912);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return answer(value, 1000000);
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return answer(value, kFirstBus + Device::visible().at(device));
    default:
      return answer(value, 0);
  }
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  switch (error) {
    case CUDA_SUCCESS:
      return answer(text, "no error");
    case CUDA_ERROR_OUT_OF_MEMORY:
      return answer(text, "out of memory");
    case CUDA_ERROR_NO_DEVICE:
      return answer(text, "no CUDA-capable device is detected");
    case CUDA_ERROR_INVALID_DEVICE:
      return answer(text, "invalid device ordinal");
    case CUDA_ERROR_ECC_UNCORRECTABLE:
      return answer(text, "uncorrectable ECC error encountered");
    case CUDA_ERROR_NOT_READY:
      return answer(text, "device not ready");
    case CUDA_ERROR_ILLEGAL_ADDRESS:
      return answer(text, "an illegal memory access was encountered");
    case CUDA_ERROR_NOT_SUPPORTED:
      return answer(text, "operation not supported");
    default:
      return answer(text, "unknown error");
  }
}
CUresult cuGetErrorName(CUresult error, const char** text) { return cuGetErrorString(error, text); }

CUresult cuCtxGetDevice(CUdevice* device) { return answer(device, Device::current_ordinal()); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return answer(context, context_of(device)); }

CUresult cuCtxGetCurrent(CUcontext* context) {
  const int ordinal = Device::current_ordinal();
  return answer(context, Device::exists(ordinal) ? context_of(ordinal) : nullptr);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  answer(flags, 0);
  return answer(active, Device::exists(device));
}

CUresult cuCtxSynchronize() { return Device::current().synchronize(); }

CUresult cuStreamSynchronize(CUstream handle) {
  auto& stream = stream_of(handle);
  return stream.device->synchronize(stream);
}

CUresult cuStreamQuery(CUstream handle) {
  const auto& stream = stream_of(handle);
  if (stream.device->error() != CUDA_SUCCESS) return stream.device->error();
  return stream.completed == stream.submitted ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  auto& event = event_of(handle);
  const auto graph = stream_of(stream).capture();
  event.graph = graph;
  if (graph) return CUDA_SUCCESS;
  const auto mark = std::make_shared<std::atomic<Time>>();
  event.mark = mark;
  return submit(stream, {.finish = [mark](Time end) { *mark = end; }});
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned) {
  const auto& event = event_of(handle);
  if (const auto graph = event.graph.lock(); graph && graph->capturing) stream_of(stream).graph = graph;
  const auto mark = event.mark.load();
  if (is_reached(mark) || stream_of(stream).capture()) return stream_of(stream).device->error();
  const auto run = [mark](Time start, const Faults&) {
    return is_reached(mark) ? std::optional{std::max(start, mark->load())} : std::nullopt;
  };
  return submit(stream, {.run = run});
}

// The watchdog's thread asks without having chosen a device, so an event knows its own.
CUresult cuEventQuery(CUevent handle) {
  const auto& event = event_of(handle);
  if (event.device->error() != CUDA_SUCCESS) return event.device->error();
  return is_reached(event.mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent handle) {
  const auto& event = event_of(handle);
  return event.device->wait_until([mark = event.mark.load()] { return is_reached(mark); }, event.blocking);
}

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream stream, void**, void**) {
  return launch(stream, usual_kernel_time());
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  return launch(config->hStream, usual_kernel_time());
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return submit(stream, {.finish = [=](Time) { function(argument); }});
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  const auto graph = *reinterpret_cast<std::shared_ptr<Graph>*>(handle);
  for (const auto& operation : graph->operations) submit(stream, operation);
  return submit(stream, {.finish = [graph](Time) {}});  // keeps it alive while it runs
}

// From pageable memory the bytes are taken at once.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  auto* target = reinterpret_cast<void*>(to);
  if (block_of(from) || bytes > kMostBytesMoved)
    return move_bytes(stream, bytes, kPcieBytesPerNanosecond, [=] { std::memmove(target, from, bytes); });
  const std::string staged{static_cast<const char*>(from), bytes};
  return move_bytes(stream, bytes, kPcieBytesPerNanosecond, [=] { std::memcpy(target, staged.data(), bytes); });
}

// To pageable memory it is not asynchronous: `tensor.cpu()` waits here.
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  const auto copy = [=] { std::memmove(to, reinterpret_cast<void*>(from), bytes); };
  const CUresult result = move_bytes(handle, bytes, kPcieBytesPerNanosecond, copy);
  auto& stream = stream_of(handle);
  return block_of(to) ? result : stream.device->synchronize(stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  const auto copy = [=] { std::memmove(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes); };
  return move_bytes(stream, bytes, kMemoryBytesPerNanosecond, copy);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream stream) {
  const auto fill = [=] { std::memset(reinterpret_cast<void*>(to), value, bytes); };
  return move_bytes(stream, bytes, kMemoryBytesPerNanosecond, fill);
}

// It waits for all streams, as the real one does.
CUresult cuMemFree(CUdeviceptr address) {
  auto& device = Device::current();
  if (address == 0) return device.error();
  const CUresult result = device.synchronize();
  release(reinterpret_cast<void*>(address));
  return result;
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, std::size_t* bytes, CUdeviceptr address) {
  const auto block = block_of(reinterpret_cast<void*>(address));
  if (!block) return CUDA_ERROR_NOT_FOUND;
  answer(start, reinterpret_cast<CUdeviceptr>(block->start));
  return answer(bytes, block->bytes);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
