#include "diagnostics/knowledge/library_calls.h"

#include <algorithm>

#include "common/base/text.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

bool is_in(const Frame& frame, Words files) { return frame.module.empty() && contains_any(frame.file, files); }

LibraryWait python_wait(const Frame& frame) {
  const auto& name = frame.function;
  if (is_in(frame, {"/torch/distributed/rpc/"})) {
    if (name == "init_rpc") return {Wait::rendezvous, name};
    if (is_one_of(name, {"shutdown", "_wait_all_workers"})) return {Wait::collective, "rpc.shutdown"};
    if (is_one_of(name, {"rpc_sync", "_invoke_rpc"})) return {Wait::point_to_point, "rpc_sync"};
  }
  if (!is_in(frame, {"/torch/distributed/distributed_c10d.py", "/horovod/", "/byteps/"})) return {};
  if (is_one_of(name, {"init_process_group", "new_group", "init"})) return {Wait::rendezvous, name};
  if (starts_with_any(name, {"send", "recv", "isend", "irecv", "batch_isend"}))
    return {Wait::point_to_point, name, frame.second_argument};
  if (starts_with_any(name, {"all_", "allreduce", "allgather", "alltoall", "reduce", "broadcast", "gather", "scatter",
                             "barrier", "monitored_barrier", "push_pull", "synchronize"})) {
    return {Wait::collective, name};
  }
  return {};
}

LibraryWait mpi_wait(std::string_view function) {
  const auto name = std::string{function.substr(function.starts_with('P') ? 1 : 0)};
  if (!name.starts_with("MPI_")) return {};
  const auto verb = std::string_view{name}.substr(4);
  if (verb.starts_with("Init")) return {Wait::rendezvous, name};
  if (contains_any(lower_case(verb), {"send", "recv", "wait", "probe", "test"})) return {Wait::point_to_point, name};
  const bool collective =
      starts_with_any(verb, {"All", "Barrier", "Bcast", "Reduce", "Gather", "Scatter", "Scan", "Exscan", "Neighbor",
                             "Finalize", "Comm_split", "Comm_dup", "Comm_create", "Win_fence"});
  return collective ? LibraryWait{Wait::collective, name} : LibraryWait{};
}

LibraryWait native_wait(const Frame& frame) {
  // NCCL exports each function under a second name, for profilers.
  const auto name = frame.function.substr(frame.function.starts_with("pnccl") ? 1 : 0);
  if (auto mpi = mpi_wait(name); mpi.wait != Wait::none) return mpi;
  if (starts_with_any(name, {"ncclCommInit", "ncclCommSplit"})) return {Wait::rendezvous, name};
  if (starts_with_any(name, {"ncclSend", "ncclRecv"})) return {Wait::point_to_point, name};
  if (starts_with_any(name, {"ncclAll", "ncclReduce", "ncclBroadcast", "ncclBcast", "ncclGroupEnd", "ncclCommDestroy",
                             "ncclCommFinalize"}))
    return {Wait::collective, name};
  if (name.starts_with("c10d::") && name.ends_with("::wait")) {
    if (contains(name, "RecvWork")) return {Wait::point_to_point, "recv"};
    if (contains(name, "SendWork")) return {Wait::point_to_point, "send"};
    if (contains(name, "Work")) return {Wait::collective, ""};
  }
  if (name.starts_with("c10d::Reducer::finalize_backward")) return {Wait::collective, "all_reduce"};
  if (starts_with_any(name, {"c10d::broadcast_coalesced", "c10d::Reducer::sync_bucket_indices"}))
    return {Wait::collective, "broadcast"};
  if (name.starts_with("c10d::verify_params_across_processes")) return {Wait::collective, "all_gather"};
  if (name.starts_with("torch::distributed::rpc::") && contains_any(name, {"toHere", "localValue"}))
    return {Wait::point_to_point, "to_here"};
  if (name.starts_with("ps::") && contains_any(name, {"Barrier", "WaitRequest"})) return {Wait::collective, name};
  return {};
}

LibraryWait weak_wait(const Frame& frame, bool sleeping) {
  const auto& name = frame.function;
  if (name.starts_with("cu") && contains_any(name, {"Synchronize", "Memcpy"})) return {Wait::device, name};
  if (name == "synchronize" && is_in(frame, {"/torch/cuda/"})) return {Wait::device, name};
  if (!sleeping) return {};
  if (name.starts_with("c10d::") && contains(name, "Store::")) return {Wait::indirect, "the store"};
  if (name.starts_with("c10::ivalue::Future::wait") || (name == "wait" && is_in(frame, {"/torch/futures/"})))
    return {Wait::indirect, "Future.wait"};
  if (is_one_of(name, {"backward", "_engine_run_backward"}) && is_in(frame, {"/torch/autograd/"}))
    return {Wait::indirect, "backward"};
  return {};
}

}  // namespace

LibraryWait library_wait(const Frames& frames, bool sleeping) {
  // The outermost name is the one that the user wrote. MPI may be linked into the user's own binary.
  LibraryWait strong;
  for (const auto& frame : frames) {
    if (const auto mpi = mpi_wait(frame.function); mpi.wait != Wait::none) strong = mpi;
  }
  LibraryWait weak;
  for (const auto& frame : library_call(frames)) {
    const auto found = frame.module.empty() ? python_wait(frame) : native_wait(frame);
    if (found.wait != Wait::none && (strong.wait == Wait::none || !found.call.empty())) strong = found;
    if (const auto hint = weak_wait(frame, sleeping); hint.wait != Wait::none && weak.wait != Wait::device) weak = hint;
  }
  return strong.wait != Wait::none ? strong : weak;
}

bool is_serving(const Frames& frames) { return library_wait(frames, true).call == "rpc.shutdown"; }

bool is_library_poller(const ThreadStack& thread) {
  if (!thread.python.empty()) return false;
  if (starts_with_any(thread.name, {"TP_", "gloo_", "pt_gloo", "pt_nccl", "pt_tcpstore", "NCCL", "cuda", "ZMQbg"}))
    return true;
  return std::any_of(thread.native.begin(), thread.native.end(), [](const Frame& frame) {
    return starts_with_any(frame.function, {"tensorpipe::", "gloo::", "nccl", "byteps::", "horovod::", "ps::"}) ||
           starts_with_any(base_name(frame.module), {"libnccl", "libopen-pal", "libucs"});
  });
}

bool is_on_library_timer(const Frames& frames) {
  const auto call = library_call(frames);
  return std::any_of(call.begin(), call.end(), [](const Frame& frame) {
    return is_in(frame, {"/torch/utils/data/", "/tqdm/"}) &&
           is_one_of(frame.function, {"_try_get_data", "_worker_loop", "_pin_memory_loop", "run"});
  });
}

}  // namespace rankwatch
