#include "diagnostics/parsers/error_messages.h"

#include <re2/re2.h>

#include <deque>

namespace rankwatch {
namespace {

struct Known {
  const char* pattern;
  Meaning meaning;
};

// The first match holds.
constexpr auto kKnown = std::to_array<Known>({
    {R"((CUDA|HIP)( error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation|Cuda failure.*out of memory)",
     {Cause::gpu_oom, Part::cause,
      "Lower the batch size or sequence length, checkpoint activations, or shard the model. Check that no other "
      "process holds the GPU's memory."}},
    {R"(uncorrectable (ECC|NVLink) error|fallen off the bus|GPU is lost|GPU requires reset|cudaErrorECCUncorrectable|device\(s\) is/are busy or unavailable)",
     {Cause::gpu_fault, Part::cause,
      "Run without this node, and have its GPU reset or replaced. `dmesg | grep Xid` there gives the driver's "
      "account."}},
    {R"(driver version is insufficient|Driver/library version mismatch|no kernel image is available|Found no NVIDIA driver|NVIDIA driver on your system is too old|No CUDA GPUs are available)",
     {Cause::environment, Part::cause, "Give this node a driver and GPUs that suit the job's CUDA build."}},
    {R"(CUDA error|device-side assert|illegal memory access|CUBLAS_STATUS_|CUDNN_STATUS_|Duplicate GPU detected|Cuda failure)",
     {Cause::cuda_error, Part::cause,
      "CUDA reports errors late: run again with -x CUDA_LAUNCH_BLOCKING=1 to get the true line. Check indices, labels "
      "and device numbers."}},
    {R"(\bMemoryError\b|DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc|Cannot allocate memory)",
     {Cause::host_oom, Part::cause,
      "Use less host memory: fewer loader workers or ranks on a node, smaller caches. Check `ulimit -v` and the job's "
      "memory limit."}},
    {R"(No space left on device|Disk quota exceeded|File too large|out of shared memory|insufficient shared memory|PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+)",
     {Cause::storage, Part::cause,
      "Free space or quota where this rank writes (`df -h`, /dev/shm included), or write elsewhere."}},
    {R"(Stale file handle|Input/output error|Read-only file system|\[Errno 107\].*: ')",
     {Cause::storage, Part::cause, "Check this node's mounts and disks (`dmesg`, `df`), or run without it."}},
    {R"(ModuleNotFoundError|ImportError|No module named|error while loading shared libraries|cannot open shared object file|undefined symbol|version .GLIBC\w*_[\d.]+. not found|command not found|: not found$|can't open file)",
     {Cause::environment, Part::cause,
      "Install what is missing there, or put the environment on a file system that all nodes share."}},
    {R"((?i)EADDRINUSE|address already in use)",
     {Cause::rendezvous, Part::cause,
      "Another process holds the port. End it, or let the job use MASTER_PORT, which is chosen free."}},
    {R"((?i)connectFullMesh failed.*127\.\d+\.\d+\.\d+|connect.*remote=\[127\.)",
     {Cause::rendezvous, Part::cause,
      "A node's name resolves to loopback, so the others are told to connect to 127.x. Correct /etc/hosts there, or "
      "set GLOO_SOCKET_IFNAME to the cluster's interface."}},
    {R"((?i)op\.preamble\.length|Detected mismatch between collectives|message truncated|MPI_ERR_TRUNCATE|Received data size doesn't match|DDP expects same model|appears not to match sizes)",
     {Cause::collective_mismatch, Part::cause,
      "Every rank must make the same collective calls in the same order, with equal sizes and types."}},
    {R"((?i)client socket has (timed out|failed to connect)|Timed out after \d+ seconds waiting for clients|Timed out initializing process group|Name or service not known|connectFullMesh failed)",
     {Cause::rendezvous, Part::timed_out,
      "Check that every rank starts, and that the nodes can reach rank 0's MASTER_ADDR and MASTER_PORT."}},
    {R"((?i)No route to host|Network is unreachable|IBV_WC_RETRY_EXC_ERR|Got completion .*with (error|status=)12)",
     {Cause::network, Part::timed_out, "Check the links, routes and firewall between the nodes."}},
    {R"((?i)Connection (was )?(likely )?(closed|reset|refused|aborted)|Connection(Reset|Refused|Aborted)?Error|Broken ?pipe|EOFError|end of file|remote process exited|ncclRemoteError|communicator was aborted|ECONNRESET|EPIPE|peer (has )?(closed|disconnected|hung up)|IncompleteReadError|Socket (unexpectedly )?closed|pipe closed|Socket closed|mca_btl_tcp_frag_\w+: (readv|writev) (failed|error)|Endpoint timeout|MPI_ERR_PROC_FAILED)",
     {Cause::network, Part::peer_gone,
      "A connection between ranks broke, and no rank failed before that. Check the links and firewall between the "
      "nodes."}},
    {R"((?i)Timed out waiting \d+ ?ms|collective operation timeout|Socket Timeout|wait timeout after|RPC ran for more than|failed to pass monitoredBarrier|Application timeout caused pair closure|^(socket\.timeout|TimeoutError): timed out|BrokenBarrierError)",
     {Cause::hang, Part::timed_out,
      "It gave up waiting for another rank. Set --hang-timeout below the job's own time-out, to see who holds it up."}},
    {R"((?i)FloatingPointError|returned nan values|\b(loss|grad\w*|norm)\b.*\b(nan|inf|non-?finite|not finite)\b|\b(nan|non-?finite)\b.*\b(loss|grad\w*|detected)\b|loss scale already at minimum)",
     {Cause::numeric, Part::cause,
      "Resume from an earlier checkpoint with a lower learning rate or gradient clipping, and look at the batch of "
      "that step."}},
    {R"(DUE TO (TIME LIMIT|PREEMPTION))",
     {Cause::preempted, Part::cause, "Resume from the last checkpoint, and ask the scheduler for more time."}},
});

}  // namespace

std::optional<Meaning> meaning_of(std::string_view message) {
  static const auto patterns = [] {
    std::deque<RE2> compiled;
    for (const auto& known : kKnown) compiled.emplace_back(known.pattern, RE2::Latin1);
    return compiled;
  }();
  for (std::size_t index = 0; index < kKnown.size(); ++index) {
    if (RE2::PartialMatch({message.data(), message.size()}, patterns[index])) return kKnown.at(index).meaning;
  }
  return std::nullopt;
}

}  // namespace rankwatch
