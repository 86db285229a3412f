// What a stack probe saw of a rank: facts, with no judgement. Frames are listed innermost first.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/duration.h"
#include "common/base/fields.h"
#include "common/base/fingerprint.h"
#include "common/base/rank_set.h"
#include "common/records/mpi_calls.h"
#include "common/records/steps.h"
#include "common/records/variables.h"

namespace rankwatch {

struct Frame {
  std::string function;  // empty if the binary has no symbol for it
  std::string file;
  int line = 0;                        // 0: unknown
  std::string module;                  // the binary of a native frame; empty for Python
  bool entry = false;                  // Python: native code called the interpreter for this frame
  Fingerprint locals = 0;              // changes when a local variable does
  std::optional<int> second_argument;  // Python, in torch.distributed, if it is a number: a send's or receive's peer
  bool is_generator = false;           // Python
  bool in_own_package = false;         // not stored: the model sets it for the user's program in site-packages
  Fingerprint globals = 0;  // not stored: of a Python module's own frame, on its way into ThreadStack::globals
  RANKWATCH_FIELDS(function, file, line, module, entry, locals, second_argument, is_generator)
};
using Frames = std::vector<Frame>;

// Who holds a file lock.
struct LockHolder {
  Pid pid = 0;
  std::string command;
  std::optional<Rank> rank;
  RANKWATCH_FIELDS(pid, command, rank)
};

// The system call that a thread sleeps in.
struct SystemCall {
  std::string name;
  std::optional<Millis> timeout;         // the most that is left of it
  std::vector<Fingerprint> connections;  // the TCP connections that it waits on; see RankCounters
  std::string address;                   // the other end of the first of them
  std::vector<Rank> local_peers;         // other ranks that share the pipe, Unix socket or futex that it waits on
  std::vector<Pid> helpers;              // the same for other processes of this rank
  bool on_listener = false;              // it waits for someone to connect
  std::string path;                      // the file that it works on
  std::optional<LockHolder> holder;
  bool may_await_alarm = false;  // it waits for a signal, and its process handles a timer's
  bool has_request = false;      // a client of that listener has sent something, and has had no answer since
  int lock_owner = 0;            // the thread that holds the pthread mutex which it waits for
  RANKWATCH_FIELDS(name, timeout, connections, address, local_peers, helpers, on_listener, path, holder,
                   may_await_alarm, has_request, lock_owner)
};

struct ThreadStack {
  int tid = 0;
  std::string name;
  std::string state;  // the letter of proc(5): R, S, D, T, t
  std::string wchan;
  std::uint64_t wakes = 0;  // voluntary context switches
  Millis cpu{};
  std::optional<SystemCall> call;
  Frames native;
  Frames python;
  std::optional<Fingerprint> globals;  // changes when a variable does in a module whose top level the thread runs
  RANKWATCH_FIELDS(tid, name, state, wchan, wakes, cpu, call, native, python, globals)
};

struct ProcessStacks {
  Pid pid = 0;
  Pid parent = 0;
  std::string name;
  std::string command;  // the start of its command line, for processes other than the rank's first
  std::string python_version;
  std::string unreadable;            // why stacks are missing, if they are
  std::string written_file;          // the regular file, open for writing, with the furthest offset
  std::vector<ThreadStack> threads;  // the main thread first
  RANKWATCH_FIELDS(pid, parent, name, command, python_version, unreadable, written_file, threads)
};

// An entry of PyTorch's flight recorder.
struct Collective {
  std::string group;  // the same name on all its members
  std::int64_t sequence = 0;
  std::string call;
  std::string sizes;  // of the inputs, such as "[64]"
  std::string types;
  bool finished = false;
  Frames site;  // where the call was made; dump files have it, and a live rank's recorder once the job is lost
  std::vector<Rank> members;      // of the group; only a dump file's first unfinished call in that group has them
  Rank lowest_member = 0;         // PyTorch 2.7 gives sibling groups one name, and this tells them apart
  std::optional<Millis> timeout;  // the job's own, of an unfinished call
  // It is a send or receive with this rank. Such a call is kept only if it is the first unfinished one, and has no
  // number.
  std::optional<Rank> peer;
  std::string origin;  // "train (train.py:88)": the innermost line of the user's in `site`, which outlasts that
  RANKWATCH_FIELDS(group, sequence, call, sizes, types, finished, site, members, lowest_member, timeout, peer, origin)
};

// The flight recorder's counts of one group's calls on GPUs. PyTorch's watchdog renews them ten times a second.
struct GroupStatus {
  std::int64_t enqueued = 0;
  std::optional<std::int64_t> started;  // only with TORCH_NCCL_ENABLE_TIMING
  std::int64_t completed = 0;
  RANKWATCH_FIELDS(enqueued, started, completed)
};

struct NcclCall {
  std::string call;  // "AllReduce", "Broadcast from 2"
  std::int64_t count = 0;
  std::string type;
  RANKWATCH_FIELDS(call, count, type)
  bool operator==(const NcclCall&) const = default;
};

struct PeerCalls {
  int peer = 0;  // in the communicator
  std::int64_t sends = 0;
  std::int64_t receives = 0;
  bool is_sending = false;  // the GPU is in such a call now
  bool is_receiving = false;
  RANKWATCH_FIELDS(peer, sends, receives, is_sending, is_receiving)
};

// What a rank has launched on one NCCL communicator. A launch does not say that the call has ended.
struct Communicator {
  std::string id;             // the same on all its members
  int rank = 0;               // in it
  int size = 0;               // 0: unknown
  std::int64_t launched = 0;  // collectives
  bool captured = false;      // some went into a CUDA graph, whose replays are not counted
  bool closed = false;
  bool has_more_peers = false;
  std::vector<PeerCalls> peers;
  std::vector<NcclCall> kinds;
  std::vector<int> recent;  // the latest collectives, oldest first, as indices into `kinds`
  // From the events of NCCL's kernels, where those are on. A broadcast has none.
  std::optional<std::int64_t> begun;  // the latest collective that the GPU has begun
  bool is_running = false;            // the GPU is in a collective now
  RANKWATCH_FIELDS(id, rank, size, launched, captured, closed, has_more_peers, peers, kinds, recent, begun, is_running)
};

// How a rank's main thread was found, in `count` looks of a profile.
struct ProfileSample {
  Frames python;
  std::string wchan;  // empty while it runs
  int count = 0;
  bool collects_garbage = false;
  bool in_mpi = false;
  std::optional<bool> gpu_in_nccl;  // where NCCL tells of its kernels
  RANKWATCH_FIELDS(python, wchan, count, collects_garbage, in_mpi, gpu_in_nccl)
};

// A profile has one sample in each slot. All nodes take it at the same moment of the slot.
constexpr Millis kProfileSlot = 50ms;
constexpr int kProfileSlots = 50;
constexpr Millis kProfileLength = kProfileSlots * kProfileSlot;

// What a TCP connection has delivered while data waited on it.
struct SendingRate {
  Fingerprint connection = 0;
  std::uint64_t bytes_per_second = 0;
  RANKWATCH_FIELDS(connection, bytes_per_second)
};

// How a rank's GPU ran during a profile, by NVML's latest reading.
struct GpuPace {
  int index = 0;  // on its node
  std::string name;
  std::optional<int> utilization_percent;
  std::optional<int> clock_mhz;
  std::optional<int> power_watts;
  std::optional<int> power_limit_watts;
  std::optional<int> temperature_celsius;
  std::optional<Millis> throttled;  // so far
  std::vector<std::string> clock_reasons;
  RANKWATCH_FIELDS(index, name, utilization_percent, clock_mhz, power_watts, power_limit_watts, temperature_celsius,
                   throttled, clock_reasons)
};

struct Profile {
  std::vector<ProfileSample> samples;
  Millis queued{};                      // ready to run, without a processor
  std::vector<Fingerprint> backlogged;  // TCP connections that often held data which the network would not take yet
  std::optional<double> nccl_share;     // of the time since the profile before, for which its GPU was in NCCL's kernels
  std::optional<GpuPace> gpu;
  std::int64_t first_slot = 0;         // counted from 1970, by the coordinator's clock
  std::vector<int> slots;              // the sample of each, as an index into `samples`
  std::vector<ProfileSample> helpers;  // of its other threads and its children, while the main thread waited for one
  int child_count = 0;                 // of those children
  std::vector<SendingRate> rates;      // of the backlogged connections
  int processors = 0;                  // of its node
  int idle_processors = 0;
  bool has_transfers = false;      // it sends and receives through NCCL or MPI, as the stages of a pipeline do
  std::vector<LoopCounter> loops;  // on their way from the probe to the agent
  RANKWATCH_FIELDS(samples, queued, backlogged, nccl_share, gpu, first_slot, slots, helpers, child_count, rates,
                   processors, idle_processors, has_transfers, loops)
};

struct RankStacks {
  Rank rank = 0;
  std::vector<ProcessStacks> processes;      // the one that we started first; parents before their children
  std::optional<Fingerprint> shared_memory;  // the content of what it shares with other ranks, if it shares any
  std::string unreadable;                    // why there are no processes, if there are none
  std::vector<Collective> collectives;       // the latest of each group, oldest first
  std::vector<Fingerprint> unanswered;  // TCP connections on which it has had to send the same data again and again
  std::string last_errors;              // the end of its standard error
  std::optional<Profile> profile;
  std::vector<Communicator> communicators;
  std::vector<GroupStatus> groups;
  std::optional<MpiCalls> mpi;
  std::vector<FrameVariables> variables;  // each thread's innermost first
  // In a large job: an earlier rank of the snapshot whose processes, or collectives, stand for these. With the first,
  // `variables` has only those that differ from that rank's.
  std::optional<Rank> processes_like;
  std::optional<Rank> collectives_like;
  RANKWATCH_FIELDS(rank, processes_like, collectives_like, processes, shared_memory, unreadable, collectives,
                   unanswered, last_errors, profile, communicators, groups, mpi, variables)
};

}  // namespace rankwatch
