// Sits in front of the real libnccl. Each call is noted and passed on; the kernel that libnccl then launches is
// replaced by one that does the noted calls.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>

#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>
#include <utility>

#include "fabric.h"
#include "patch.h"
#include "work_counters.h"

using namespace vgpu;

namespace {

std::mutex mutex;
auto& communicators = *new std::map<ncclComm_t, std::shared_ptr<Communicator>>;
auto& unlaunched = *new std::map<CUstream, std::vector<Call>>;

// Inside a group, a communicator's handle is filled in only when the group ends.
thread_local int group_depth = 0;
thread_local std::vector<std::pair<ncclComm_t*, std::uint64_t>> unfinished;

CUresult launch_kernel(const CUlaunchConfig* config, CUfunction, void**, void** extra) {
  std::unique_lock lock{mutex};
  auto calls = std::exchange(unlaunched[config->hStream], {});
  lock.unlock();
  return submit(config->hStream, with_work_counters(communicate(std::move(calls)), extra[1]));
}

cudaError_t driver_entry(const char* name, void** function, unsigned long long flags,
                         cudaDriverEntryPointQueryResult* status) {
  const auto result = cudaGetDriverEntryPoint(name, function, flags, status);
  if (std::string_view{name} == "cuLaunchKernelEx") *function = reinterpret_cast<void*>(launch_kernel);
  return result;
}

cudaError_t driver_entry_by_version(const char* name, void** function, unsigned, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return driver_entry(name, function, flags, status);
}

// The proxy thread would wait for ever for flags that only real kernels set.
ncclResult_t save_no_proxy_operation(void*, void*, bool* is_needed) {
  if (is_needed != nullptr) *is_needed = false;
  return ncclSuccess;
}

// libnccl has a CUDA runtime linked into it, which needs a real driver.
void* replacement_of(const char* function) {
  static void* const runtime = dlopen("libcudart.so.12", RTLD_LAZY);
  const std::string_view name = function;
  if (name == "_Z15ncclProxySaveOpP8ncclCommP11ncclProxyOpPb") return reinterpret_cast<void*>(save_no_proxy_operation);
  if (name == "cudaGetDriverEntryPoint") return reinterpret_cast<void*>(driver_entry);
  if (name == "cudaGetDriverEntryPointByVersion") return reinterpret_cast<void*>(driver_entry_by_version);
  const bool is_runtime = (name.starts_with("cuda") && std::isupper(function[4]) != 0) || name.starts_with("__cudaP");
  return is_runtime ? dlsym(runtime, function) : nullptr;
}

void* real_function(const char* name) {
  static void* const library = [] {
    void* loaded = dlopen("libnccl.so.2", RTLD_LAZY);
    if (loaded != nullptr && redirect_functions(loaded, replacement_of) > 0) return loaded;
    std::fputs("vgpu: libnccl.so.2 is missing, or has no symbol table\n", stderr);
    std::abort();
  }();
  return dlsym(library, name);
}

#define REAL(name)                                                                          \
  ([] {                                                                                     \
    static const auto function = reinterpret_cast<decltype(&(name))>(real_function(#name)); \
    return function;                                                                        \
  }())

std::uint64_t id_of(const ncclUniqueId& id) { return std::hash<std::string_view>{}({id.internal, sizeof id.internal}); }

void finish_communicators() {
  if (group_depth > 0) return;
  for (const auto& [handle, id] : std::exchange(unfinished, {})) {
    int size = 0;
    int rank = 0;
    if (*handle == nullptr || REAL(ncclCommCount)(*handle, &size) != ncclSuccess) continue;
    REAL(ncclCommUserRank)(*handle, &rank);
    const std::lock_guard lock{mutex};
    communicators[*handle] = std::make_shared<Communicator>(id, size, rank);
  }
}

ncclResult_t made(ncclComm_t* handle, std::uint64_t id, ncclResult_t result) {
  if (result == ncclInProgress) std::fputs("vgpu: non-blocking communicators are not supported\n", stderr);
  if (result == ncclSuccess) unfinished.emplace_back(handle, id);
  finish_communicators();
  return result;
}

std::shared_ptr<Communicator> communicator_of(ncclComm_t handle) {
  const std::lock_guard lock{mutex};
  const auto found = communicators.find(handle);
  return found != communicators.end() ? found->second : nullptr;
}

std::shared_ptr<Communicator> forget(ncclComm_t handle) {
  const std::lock_guard lock{mutex};
  auto node = communicators.extract(handle);
  return node.empty() ? nullptr : node.mapped();
}

// NCCL launches nothing for an empty collective, or for one with a single member.
void note(ncclComm_t handle, cudaStream_t stream, Call call) {
  call.communicator = communicator_of(handle);
  const bool is_transfer = call.verb == Verb::send || call.verb == Verb::receive;
  if (!call.communicator || (!is_transfer && (call.count == 0 || call.communicator->size() == 1))) return;
  const std::lock_guard lock{mutex};
  unlaunched[stream].push_back(std::move(call));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { return REAL(ncclGetUniqueId)(id); }

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  return made(handle, id_of(id), REAL(ncclCommInitRank)(handle, size, id, rank));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return made(handle, id_of(id), REAL(ncclCommInitRankConfig)(handle, size, id, rank, config));
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* handle, int size, int rank, int count, ncclUniqueId* ids,
                                      ncclConfig_t* config) {
  return made(handle, id_of(*ids), REAL(ncclCommInitRankScalable)(handle, size, rank, count, ids, config));
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int colour, int key, ncclComm_t* handle, ncclConfig_t* config) {
  const auto known = communicator_of(parent);
  const auto id = known ? known->id_of_next_child(colour) : 0;
  return made(handle, id, REAL(ncclCommSplit)(parent, colour, key, handle, config));
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  forget(handle);
  return REAL(ncclCommDestroy)(handle);
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (const auto communicator = forget(handle)) communicator->abort();
  return REAL(ncclCommAbort)(handle);
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return REAL(ncclGroupStart)();
}

ncclResult_t ncclGroupEnd() {
  --group_depth;
  const auto result = REAL(ncclGroupEnd)();
  finish_communicators();
  return result;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t handle, cudaStream_t stream) {
  note(handle, stream, {Verb::all_reduce, from, to, count, type, reduction});
  return REAL(ncclAllReduce)(from, to, count, type, reduction, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                               ncclComm_t handle, cudaStream_t stream) {
  note(handle, stream, {Verb::reduce_scatter, from, to, count, type, reduction});
  return REAL(ncclReduceScatter)(from, to, count, type, reduction, handle, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t reduction, int root,
                        ncclComm_t handle, cudaStream_t stream) {
  note(handle, stream, {Verb::reduce, from, to, count, type, reduction, root});
  return REAL(ncclReduce)(from, to, count, type, reduction, root, handle, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  note(handle, stream, {Verb::all_gather, from, to, count, type});
  return REAL(ncclAllGather)(from, to, count, type, handle, stream);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
ncclResult_t ncclAlltoAll(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t handle,
                          cudaStream_t stream) {
  note(handle, stream, {Verb::all_to_all, from, to, count, type});
  return REAL(ncclAlltoAll)(from, to, count, type, handle, stream);
}
#endif

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t handle,
                           cudaStream_t stream) {
  note(handle, stream, {Verb::broadcast, from, to, count, type, ncclSum, root});
  return REAL(ncclBroadcast)(from, to, count, type, root, handle, stream);
}

// The real one would call ncclBroadcast, and so be noted twice.
ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t handle,
                       cudaStream_t stream) {
  return ncclBroadcast(data, data, count, type, root, handle, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  note(handle, stream, {Verb::send, from, nullptr, count, type, ncclSum, peer});
  return REAL(ncclSend)(from, count, type, peer, handle, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t handle, cudaStream_t stream) {
  note(handle, stream, {Verb::receive, nullptr, to, count, type, ncclSum, peer});
  return REAL(ncclRecv)(to, count, type, peer, handle, stream);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
