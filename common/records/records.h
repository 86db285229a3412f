// Everything that a run records: each Record is one line of events.jsonl. Member names are the stored format.
#pragma once

#include <array>
#include <variant>

#include "common/base/environment.h"
#include "common/base/exit_status.h"
#include "common/base/limit.h"
#include "common/records/gpus.h"
#include "common/records/manifest.h"
#include "common/records/nccl_benchmark.h"
#include "common/records/output.h"
#include "common/records/stack_table.h"

namespace rankwatch {

// Every node was ready, and was told to start its ranks.
struct Launched {
  static constexpr auto kType = "launched";
  std::vector<int> ranks_per_node;
  std::string master_address;
  int master_port = 0;
  int world_size = 0;              // of an attached job, whose ranks may be in any order, and not all found
  std::vector<Node> node_of_rank;  // empty where the ranks fill the nodes in order
  std::vector<int> role_of_rank;   // empty in a job without roles
  bool imports_output = false;     // the ranks' output is made into records; the first release did not do that
  RANKWATCH_FIELDS(ranks_per_node, master_address, master_port, world_size, node_of_rank, role_of_rank, imports_output)
};

struct StartFailed {
  static constexpr auto kType = "start_failed";
  std::string what;
  std::string hint;
  int exit_status = kExitOurFailure;
  bool unreachable = false;
  bool port_in_use = false;
  RANKWATCH_FIELDS(what, hint, exit_status, unreachable, port_in_use)
};

struct RankStarted {
  static constexpr auto kType = "rank_started";
  Rank rank = 0;
  Pid pid = 0;
  bool is_found = false;  // see RanksFound
  RANKWATCH_FIELDS(rank, pid, is_found)
};

// The commands that rankwatch has started or wraps are the ranks at first. From here on the ranks are processes that
// were found below them, with the job's own numbers; their starts and ends have `is_found`. The commands' own starts
// and ends, and the streams of output, keep the commands' numbers.
struct RanksFound {
  static constexpr auto kType = "ranks_found";
  int world_size = 0;                        // 0: the commands are the ranks again
  std::optional<PastAttempt> ended_attempt;  // the job's own launcher has started it anew after this
  RANKWATCH_FIELDS(world_size, ended_attempt)
};

// A copy of `watch` has joined the run, or has come back.
struct Joined {
  static constexpr auto kType = "joined";
  std::string host;
  RANKWATCH_FIELDS(host)
};

// A copy of `watch` is gone, and the job goes on. Its ranks are no longer seen.
struct CopyLeft {
  static constexpr auto kType = "copy_left";
  RANKWATCH_FIELDS()
};

// A rank of an attached job has ended. Only its parent can learn how.
struct RankGone {
  static constexpr auto kType = "rank_gone";
  Rank rank = 0;
  RANKWATCH_FIELDS(rank)
};

// A process of a rank is about to die, and waits so that a snapshot can see it. The rank may survive that.
struct Dying {
  static constexpr auto kType = "dying";
  Rank rank = 0;
  Pid pid = 0;
  int tid = 0;
  int signal = 0;                        // 0: it exits with an error
  std::optional<std::uint64_t> address;  // that it could not access
  bool from_outside = false;             // another process sent the signal
  RANKWATCH_FIELDS(rank, pid, tid, signal, address, from_outside)
};

// Signs that the kernel's OOM killer struck when a rank ended, weakest first.
enum class OomSign { none, machine_counter, cgroup_counter, kernel_log };
constexpr std::array<std::string_view, 4> names_of(OomSign /*unused*/) {
  return {"none", "machine_counter", "cgroup_counter", "kernel_log"};
}

struct RankEnded {
  static constexpr auto kType = "rank_ended";
  Rank rank = 0;
  int code = 0;
  int signal = 0;
  bool after_our_signal = false;
  std::string last_errors;  // the end of its standard error, up to our first signal
  OomSign oom = OomSign::none;
  bool aborted = false;       // it has called MPI_Abort with that code, and waits to be ended
  std::string process_name;   // of its first process at the end, which may have replaced the command's program
  bool is_found = false;      // see RanksFound
  bool lacks_status = false;  // a found rank's parent has reaped it before its status could be read
  bool sent_notices = false;  // a found rank had the preloaded library, so its tracebacks have been copied
  RANKWATCH_FIELDS(rank, code, signal, after_our_signal, last_errors, oom, aborted, process_name, is_found,
                   lacks_status, sent_notices)

  [[nodiscard]] ExitStatus status() const { return {.code = code, .signal = signal}; }
  [[nodiscard]] bool failed() const { return !after_our_signal && !status().ok(); }
};

// The flight recorder's dump file, which a failed rank has left.
struct Dumped {
  static constexpr auto kType = "dumped";
  Rank rank = 0;
  std::vector<Collective> collectives;
  RANKWATCH_FIELDS(rank, collectives)
};

// Where a rank that has ended had got to in NCCL.
struct LastCalls {
  static constexpr auto kType = "last_calls";
  Rank rank = 0;
  std::vector<Communicator> communicators;
  RANKWATCH_FIELDS(rank, communicators)
};

// From NCCL's log in a rank's output: a transport that it has chosen. The first release recorded its warnings so too.
struct NcclSaid {
  static constexpr auto kType = "nccl_said";
  Rank rank = 0;
  std::string transport;
  std::string warning;
  RANKWATCH_FIELDS(rank, transport, warning)
};

// NCCL's own monitor, RAS, is about to be asked. It collects its answer over the ranks' own connections.
struct RasAsked {
  static constexpr auto kType = "ras_asked";
  int snapshot = 0;
  RANKWATCH_FIELDS(snapshot)
};

// The answer of NCCL's own monitor, RAS, after a stall's snapshot.
struct RasAnswer {
  static constexpr auto kType = "ras_answer";
  int snapshot = 0;
  std::string reply;  // empty if no rank answered
  RANKWATCH_FIELDS(snapshot, reply)
};

// Bytes that passed on one TCP connection since the last sample.
struct Traffic {
  Fingerprint connection = 0;
  std::uint64_t bytes = 0;
  bool master_port = false;
  RANKWATCH_FIELDS(connection, bytes, master_port)
};

// Counters of a rank together with its children. A connection has the same fingerprint at both of its ends, which is
// how traffic between ranks is told from the rest.
struct RankCounters {
  Rank rank = 0;
  Millis cpu{};                 // so far
  std::int64_t io_bytes = 0;    // so far, less its own output
  std::int64_t memory_mib = 0;  // resident
  std::vector<Fingerprint> opened;
  std::vector<Fingerprint> closed;
  std::vector<Traffic> traffic;
  bool has_torch = false;  // libraries that it has loaded
  bool has_cuda = false;
  std::optional<std::int64_t> nccl_calls;          // so far
  std::optional<std::int64_t> nccl_kernel_events;  // starts and ends so far, where NCCL tells of them
  RANKWATCH_FIELDS(rank, cpu, io_bytes, memory_mib, opened, closed, traffic, has_torch, has_cuda, nccl_calls,
                   nccl_kernel_events)
};

struct Counters {
  static constexpr auto kType = "sample";
  Millis node_time{};
  Millis interval{};  // since the node's previous sample
  std::vector<RankCounters> ranks;
  bool launcher_computes = false;  // a process above the node's found ranks does, such as the driver of a pool
  RANKWATCH_FIELDS(node_time, interval, ranks, launcher_computes)
};

enum class Wait {
  none,
  collective,      // in a collective of a communication library
  point_to_point,  // in another call of such a library
  rendezvous,      // setting such a library up
  socket,          // on TCP connections, whose other ends may or may not be ranks
  local_peer,      // on a pipe, Unix socket, futex or file lock shared with another rank
  device,          // for its GPU, which may be working or may be in a collective
  indirect,        // in a way that often, but not always, means waiting for other ranks
  polling,         // the first release's guess from a function's name; only its runs have it
  napping,         // shares memory with other ranks, and sleeps briefly
};
constexpr std::array<std::string_view, 10> names_of(Wait /*unused*/) {
  return {"none",       "collective", "point_to_point", "rendezvous", "socket",
          "local_peer", "device",     "indirect",       "polling",    "napping"};
}

// What one reading of a rank's stacks says about it.
struct RankState {
  Rank rank = 0;
  bool unreadable = false;
  bool stopped = false;
  Wait wait = Wait::none;
  std::string call;                  // the name of what it waits in
  std::optional<Rank> peer;          // the rank that a point-to-point call names
  Frames own_frames;                 // the blocking thread's frames in the user's code
  std::optional<SystemCall> sleep;   // the blocking thread's, if it sleeps
  std::uint64_t wakes = 0;           // the blocking thread's
  std::uint64_t all_wakes = 0;       // those of every thread that runs the user's code
  std::optional<Millis> next_timer;  // the soonest time-out among these threads
  bool flushing = false;             // one of them waits for data to reach the disk
  Millis library_cpu{};              // used so far by communication libraries' own threads, which may poll
  std::string written_file;
  std::optional<Fingerprint> shared_memory;
  std::vector<Communicator> communicators;
  // The rest is not stored: the raw stacks have it.
  std::string why_unreadable;
  std::vector<GroupStatus> groups;
  std::map<int, Millis> spinning;  // the processor time of the other threads that wait for the GPU, by their id
  Fingerprint loop_state = 0;      // in a wait for the GPU: it changes when a variable of any Python frame does
  bool compiles = false;           // CUDA's driver compiles kernels
  bool starts_nccl = false;
  bool takes_requests = false;      // a Python thread waits for connections
  bool has_request = false;         // one of them has a client that waits for an answer
  bool awaits_requests = false;     // the blocking thread waits as a server does between requests
  bool may_await_requests = false;  // it waits on a queue or naps, while another thread takes requests
  std::optional<MpiCalls> mpi;      // in a call of MPI
  std::string functions;            // of the blocking thread and those that wait for it, one to a line
  RANKWATCH_FIELDS(rank, communicators, unreadable, stopped, wait, call, peer, own_frames, sleep, wakes, all_wakes,
                   next_timer, flushing, library_cpu, written_file, shared_memory)
};

// One node's answer to a poll of a quiet job's stacks.
struct StackPoll {
  static constexpr auto kType = "glance";
  std::vector<RankState> ranks;  // for readers of the first release, which has nothing else
  TabledStacks stacks;
  RANKWATCH_FIELDS(ranks, stacks)
};

struct Place {
  Frames frames;  // in the user's code
  int count = 0;
  RANKWATCH_FIELDS(frames, count)
};

// What the stack samples of one profile say about a rank.
struct RankSummary {
  Rank rank = 0;
  int looks = 0;              // samples
  int waiting = 0;            // in how many of them it waited for other ranks
  std::vector<Place> places;  // where else it was most often
  Millis queued{};
  bool starting = false;
  RANKWATCH_FIELDS(rank, looks, waiting, places, queued, starting)
};

struct Backlog {
  Node from = 0;
  Node to = 0;
  std::uint64_t bytes_per_second = 0;  // of one connection while data waited; 0 if it is not known
  RANKWATCH_FIELDS(from, to, bytes_per_second)
};

// One profile, on all nodes at once.
struct ProfileSummary {
  static constexpr auto kType = "pace";
  std::vector<RankSummary> ranks;  // for readers of the first release, which has no `stacks`
  std::vector<Backlog> backlogs;
  std::uint64_t bytes_per_second = 0;  // between ranks, over TCP
  TabledStacks stacks;
  bool is_off_pace = false;  // the job stood still, or its ranks have roles; so it says nothing about stragglers
  RANKWATCH_FIELDS(ranks, backlogs, bytes_per_second, stacks, is_off_pace)
};

// The limits on a node's bandwidth from now on, and what those that they replace have carried.
struct Limited {
  static constexpr auto kType = "limited";
  std::vector<Limit> limits;
  std::vector<LimitInForce> ended;
  RANKWATCH_FIELDS(limits, ended)
};

// What a node runs the job with. It replaces the node's last one on the same topic.
struct Inventory {
  static constexpr auto kType = "inventory";
  std::string topic;  // "installed" or "loaded"
  Environment facts;
  RANKWATCH_FIELDS(topic, facts)
};

enum class Occasion { user, stall, failure };
constexpr std::array<std::string_view, 3> names_of(Occasion /*unused*/) { return {"user", "stall", "failure"}; }

// A snapshot is every node's Stacks, GpuState and Reach under one number.
struct SnapshotAsked {
  static constexpr auto kType = "snapshot_asked";
  int snapshot = 0;
  Occasion occasion = Occasion::user;
  std::string stall;  // which one: Stall::identity
  std::vector<Node> nodes;
  RANKWATCH_FIELDS(snapshot, occasion, stall, nodes)
};

struct Stacks {
  static constexpr auto kType = "stacks";
  int snapshot = 0;
  std::vector<RankStacks> ranks;
  RANKWATCH_FIELDS(snapshot, ranks)
};

struct GpuState {
  static constexpr auto kType = "gpu_state";
  int snapshot = 0;
  std::string table;    // the output of `nvidia-smi`
  std::string xml;      // and of `nvidia-smi -q -x`
  std::string problem;  // such as "nvidia-smi did not answer in 4s"
  RANKWATCH_FIELDS(snapshot, table, xml, problem)
};

// Which other nodes' agents a node could not connect to, on the addresses that the ranks use.
struct Reach {
  static constexpr auto kType = "reach";
  int snapshot = 0;
  std::vector<Node> unreachable;
  RANKWATCH_FIELDS(snapshot, unreachable)
};

struct NodeSilent {
  static constexpr auto kType = "node_silent";
  Millis silence{};
  RANKWATCH_FIELDS(silence)
};

struct NodeBack {
  static constexpr auto kType = "node_back";
  Millis silence{};
  RANKWATCH_FIELDS(silence)
};

struct NodeLost {
  static constexpr auto kType = "node_lost";
  std::string why;  // continues "n2 is lost: "
  RANKWATCH_FIELDS(why)
};

// The run's coordinator died some time after this. The records from here to Resumed are what the agents have kept.
struct CoordinatorLost {
  static constexpr auto kType = "coordinator_lost";
  RANKWATCH_FIELDS()
};

struct Resumed {
  static constexpr auto kType = "resumed";
  std::string host;  // of the new coordinator
  RANKWATCH_FIELDS(host)
};

// The scheduler is ending the job.
struct Evicted {
  static constexpr auto kType = "evicted";
  std::string notice;    // Slurm's own, if it gave one
  std::string platform;  // such as "Kubernetes"; empty for Slurm under `run`
  RANKWATCH_FIELDS(notice, platform)
};

enum class StopCause { finished, failure, hang, signal, launcher_killed, our_failure, watched };
constexpr std::array<std::string_view, 7> names_of(StopCause /*unused*/) {
  return {"finished", "failure", "hang", "signal", "launcher_killed", "our_failure", "watched"};
}

// Written before any rank is signalled.
struct Stopping {
  static constexpr auto kType = "stopping";
  StopCause cause = StopCause::finished;
  int signal = 0;  // the one that told us to stop
  RANKWATCH_FIELDS(cause, signal)
};

struct SignalPassed {
  static constexpr auto kType = "signal_passed";
  int signal = 0;
  RANKWATCH_FIELDS(signal)
};

// Something that the user should know of and that is no verdict: lost output, a process that would not die.
struct Warning {
  static constexpr auto kType = "warning";
  std::string text;
  RANKWATCH_FIELDS(text)
};

// `rankwatch set` has changed the run's time-outs, or what follows a hang.
struct PolicyChanged {
  static constexpr auto kType = "policy_changed";
  Policy policy;
  RANKWATCH_FIELDS(policy)
};

struct Ended {
  static constexpr auto kType = "ended";
  int exit_status = 0;
  RANKWATCH_FIELDS(exit_status)
};

using Event =
    std::variant<Launched, StartFailed, RankStarted, RankGone, Dying, RankEnded, Dumped, Counters, StackPoll,
                 ProfileSummary, Limited, Inventory, SnapshotAsked, Stacks, GpuState, Reach, NodeSilent, NodeBack,
                 NodeLost, Health, Xid, LastCalls, NcclSaid, RasAnswer, NcclBenchmark, Evicted, Stopping, SignalPassed,
                 Warning, Ended, LogRead, Printed, PrintedStacks, PrintedXid, WatchdogLine, StallNotice, PrintedReport,
                 LogsEnded, EarlierLaunches, RasAsked, CoordinatorLost, Resumed, RanksFound, Joined, CopyLeft, Raised,
                 SourceLines, RareLines, Steps, PolicyChanged>;

struct Record {
  Millis time{};  // of receipt, since the run began, by the coordinator's monotonic clock
  std::optional<Node> node;
  Event event;
  RANKWATCH_FIELDS(time, node, event)
};

}  // namespace rankwatch
