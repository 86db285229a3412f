// What the coordinator and an agent say to each other. Both always come from the same build.
//
//   coordinator                 agent
//                          <-   Hello
//   Prepare                ->   Ready
//   FindRoutes             ->   Routes            (with several nodes)
//   Shape                  ->   Shaped
//   Start                  ->   Observed, Output, ...
//   StackRequest, AskRas   ->   Observed
//   Input                  ->   InputTaken
//   Gathered               <-   Gather            (for MPI)
//   CheckOrder             ->   CheckAnswer
//   PassSignal, Retime
//   TakeProfile            ->   Profiles
//   Adopt                  <-   Found             (ranks below the commands)
//   Release
//   Stop                   ->   Done
//   Leave
//
// To a coordinator that has taken the job over, an agent sends its backlog and then TakenOver, in place of Hello.
//
// The agent of `watch` says Join in place of Hello. It gets Welcome, Successors and Conclusion, and no order that
// starts anything.
#pragma once

#include "common/base/environment.h"
#include "common/records/check.h"
#include "common/records/foreign_process.h"
#include "common/records/found_rank.h"
#include "common/records/run_directory.h"

namespace rankwatch {

// The one line that an agent reads from its standard input. It holds the run's keys.
struct Bootstrap {
  std::string run_id;
  Node node = 0;
  std::string coordinator_key;
  std::string public_key;
  std::string secret_key;
  std::string local_endpoint;  // set for an agent on the coordinator's machine, started without SSH
  Strings addresses;           // the coordinator's, besides the one that the SSH connection came from
  int port = 0;
  Millis lease{};  // the agent ends its ranks if it hears nothing for this long
  Millis grace{};
  bool shapes = false;         // there may be limits to undo
  bool outlives = false;       // the ranks run on for the lease even if the coordinator is known to be dead
  bool keeps_running = false;  // they run on for as long as they take
  std::int64_t term = 0;       // is larger for each coordinator that takes the job over
  bool rejoin = false;         // start no agent: join this SSH channel to the one that is running
  bool clears_up = false;      // start no agent: end all that is left of the run on this node
  std::string earlier_run_id;  // of an attempt that may have outlived its coordinator here, and is to be ended first
  Strings slurm_nodes;         // srun gives all agents the same line, so each finds its node by name
  RANKWATCH_FIELDS(run_id, node, slurm_nodes, coordinator_key, public_key, secret_key, local_endpoint, addresses, port,
                   lease, grace, shapes, outlives, keeps_running, term, rejoin, clears_up, earlier_run_id)
};

// Lines on the SSH channel that start with this are ours; anything else is a banner or a start-up file's chatter.
constexpr std::string_view kMarker = "@@rankwatch:";
constexpr std::string_view kTunnelNotice = "tunnel";  // on standard output: ZeroMQ's stream follows
constexpr std::string_view kLostNotice = "lost ";     // on standard error, with the reason: the node's ranks are gone
constexpr std::string_view kRefusedNotice = "refused ";  // on standard output, with the reason: another coordinator
constexpr std::string_view kClearedUp = "it has been cleared up";  // the reason, in answer to `clears_up`
inline std::string notice_line(std::string_view notice) {
  return std::string{"\n"}.append(kMarker).append(notice) + "\n";
}

// Only a run has a command. To attach, the agent finds the ranks that are running. To watch, the command runs already.
enum class Purpose { run, attach, no_job, watch };
constexpr std::array<std::string_view, 4> names_of(Purpose /*unused*/) { return {"run", "attach", "no_job", "watch"}; }

enum class MpiMode { automatic, pmix, pmi1, none };
constexpr std::array<std::string_view, 4> names_of(MpiMode /*unused*/) { return {"auto", "pmix", "pmi1", "none"}; }

// What the ranks of one role run.
struct Task {
  Strings command;  // empty if none of them is on this node
  std::string directory;
  Environment variables;
  RANKWATCH_FIELDS(command, directory, variables)
};

struct Prepare {
  static constexpr auto kType = "prepare";
  std::vector<Task> tasks;  // by role
  std::string directory;
  Environment variables;  // these replace the node's own
  Environment defaults;   // these apply only where the node has no value
  bool count_gpus = false;
  std::optional<int> master_port;  // for rank 0's node: 0 to pick one
  bool has_peers = false;
  Purpose purpose = Purpose::run;
  MpiMode mpi = MpiMode::none;
  bool wants_one_world = false;  // copies of an MPI program that are each alone are an error
  RANKWATCH_FIELDS(tasks, directory, variables, defaults, count_gpus, master_port, has_peers, purpose, mpi,
                   wants_one_world)
};

struct FindRoutes {
  static constexpr auto kType = "find_routes";
  Strings addresses;  // of rank 0's node, best first
  int port = 0;
  RANKWATCH_FIELDS(addresses, port)
};

enum class ShapeVerb { apply, plan, keep, show, clear };
constexpr std::array<std::string_view, 5> names_of(ShapeVerb /*unused*/) {
  return {"apply", "plan", "keep", "show", "clear"};
}

// What was applied is undone when the agent stops, unless it has been told to keep it.
struct Shape {
  static constexpr auto kType = "shape";
  ShapeVerb verb = ShapeVerb::apply;
  std::vector<Limit> limits;  // these replace the run's earlier ones
  std::vector<int> spared_ports;
  bool needs_netem = false;
  bool lasting = false;      // the limits will be kept after the agent stops
  std::vector<Limit> later;  // limits that apply later, to be validated now
  RANKWATCH_FIELDS(verb, limits, spared_ports, needs_netem, lasting, later)
};

struct RankOrder {
  Rank rank = 0;
  int role = 0;
  Environment variables;
  bool profiled = false;  // by Nsight Systems
  RANKWATCH_FIELDS(rank, role, variables, profiled)
};

// In a rank's arguments this is replaced by its local rank, as under torchrun.
constexpr std::string_view kLocalRankMacro = "${local_rank}";

// Where another node's agent answers a connect probe.
struct Peer {
  Node node = 0;
  std::string address;
  int port = 0;
  RANKWATCH_FIELDS(node, address, port)
};

struct Start {
  static constexpr auto kType = "start";
  std::vector<RankOrder> ranks;
  bool expands_macro = false;
  bool has_input = false;  // for rank 0
  // For a node that wires up MPI.
  Strings hosts;
  std::vector<Node> node_of_rank;
  int master_port = 0;
  Environment variables;
  Environment defaults;
  Millis sample_interval{};
  bool preload = false;
  std::vector<ForeignProcess> foreign;  // ranks to watch, and never to signal
  std::optional<Peer> as_peer;          // the agent keeps it for TakenOver
  bool reads_variables = false;
  RANKWATCH_FIELDS(ranks, expands_macro, has_input, hosts, node_of_rank, master_port, variables, defaults,
                   sample_interval, preload, foreign, as_peer, reads_variables)
};

// In place of a snapshot's number, for stacks that an agent has taken of a dying rank while no coordinator answered.
constexpr int kUnaskedSnapshot = -1;

struct StackRequest {
  static constexpr auto kType = "stack_request";
  int snapshot = 0;  // 0: only a poll, which leaves out the GPUs and most threads of libraries
  Millis gpu_deadline{};
  std::vector<Peer> peers;
  bool with_recorders = false;
  // How long to wait for the lines that made the recorders' calls; 0 leaves them out. Reading them takes each rank's
  // GIL, so it is only for a job that is lost.
  Millis sites_deadline{};
  ProgramAccess access;
  RANKWATCH_FIELDS(snapshot, gpu_deadline, peers, with_recorders, sites_deadline, access)
};

struct AskRas {
  static constexpr auto kType = "ask_ras";
  int snapshot = 0;
  bool as_json = false;
  RANKWATCH_FIELDS(snapshot, as_json)
};

struct TakeProfile {
  static constexpr auto kType = "take_profile";
  Millis wall_time{};  // the coordinator's, since 1970
  ProgramAccess access;
  RANKWATCH_FIELDS(wall_time, access)
};

// For time-outs that have changed while the job runs.
struct Retime {
  static constexpr auto kType = "retime";
  Millis sample_interval{};
  Millis lease{};
  RANKWATCH_FIELDS(sample_interval, lease)
};

// Bytes for rank 0's standard input; empty at its end. The next Input is sent only after InputTaken.
struct Input {
  static constexpr auto kType = "input";
  std::string bytes;
  RANKWATCH_FIELDS(bytes)
};

// The bytes that all nodes sent in a Gather, concatenated.
struct Gathered {
  static constexpr auto kType = "gathered";
  std::string key;
  std::string bytes;
  RANKWATCH_FIELDS(key, bytes)
};

// Lets a process that was reported as Dying go on.
struct Release {
  static constexpr auto kType = "release";
  Pid pid = 0;
  RANKWATCH_FIELDS(pid)
};

struct PassSignal {
  static constexpr auto kType = "pass_signal";
  int signal = 0;
  RANKWATCH_FIELDS(signal)
};

// May come again with a shorter grace.
struct Stop {
  static constexpr auto kType = "stop";
  Millis grace{};
  Millis delay{};  // before the first signal
  RANKWATCH_FIELDS(grace, delay)
};

struct Leave {
  static constexpr auto kType = "leave";
  RANKWATCH_FIELDS()
};

// Makes these processes of the node's last Found its ranks. The agent answers with RankStarted for each.
struct Adopt {
  static constexpr auto kType = "adopt";
  bool are_commands = false;  // the commands are the ranks instead
  std::vector<Pid> pids;
  RANKWATCH_FIELDS(are_commands, pids)
};

struct Welcome {
  static constexpr auto kType = "welcome";
  Millis sample_interval{};
  RANKWATCH_FIELDS(sample_interval)
};

// The copies of `watch` that take over, in this order, if the coordinator falls silent.
struct Successors {
  static constexpr auto kType = "successors";
  std::vector<Peer> copies;
  std::vector<Record> recap;  // for one of them: the records that say which copies and ranks there are
  RANKWATCH_FIELDS(copies, recap)
};

// The verdict in short, for the platform; empty if there is none.
struct Conclusion {
  static constexpr auto kType = "conclusion";
  std::string text;
  bool is_final = false;  // the job has failed and the user has been told, so no copy needs to take over
  RANKWATCH_FIELDS(text, is_final)
};

using Order =
    std::variant<Prepare, FindRoutes, Shape, Start, StackRequest, AskRas, CheckOrder, Input, Gathered, TakeProfile,
                 Release, PassSignal, Stop, Leave, Adopt, Welcome, Successors, Conclusion, Retime>;

struct Hello {
  static constexpr auto kType = "hello";
  RANKWATCH_FIELDS()
};

struct NodeAddress {
  std::string interface;
  std::string address;
  RANKWATCH_FIELDS(interface, address)
};

struct Ready {
  static constexpr auto kType = "ready";
  std::optional<StartFailed> failure;
  int gpus = 0;
  std::vector<NodeAddress> addresses;  // first the one that SSH reached
  int master_port = 0;
  int route_port = 0;  // answers other agents' connect probes
  std::vector<ForeignProcess> processes;
  int processors = 0;
  bool wires_mpi = false;
  bool has_nsys = false;
  RANKWATCH_FIELDS(failure, processors, wires_mpi, has_nsys, gpus, addresses, master_port, route_port, processes)
};

struct Route {
  std::string interface;  // empty without a route
  bool answered = false;
  RANKWATCH_FIELDS(interface, answered)
};

struct Routes {
  static constexpr auto kType = "routes";
  std::vector<Route> routes;  // one for each address asked about
  RANKWATCH_FIELDS(routes)
};

struct Shaped {
  static constexpr auto kType = "shaped";
  std::optional<StartFailed> failure;
  bool is_final = false;  // it answers no order: the agent has undone its limits, and is about to say Done
  bool has_rdma = false;
  std::vector<Limit> applied;  // the order may have been an earlier coordinator's
  std::vector<LimitInForce> removed;
  std::vector<LimitInForce> in_force;
  Strings commands;  // of a plan
  RANKWATCH_FIELDS(failure, is_final, has_rdma, applied, removed, in_force, commands)
};

struct Observed {
  static constexpr auto kType = "observed";
  Event event;
  Millis noted_at{};  // by the node's monotonic clock; 0 if the coordinator has noted it
  RANKWATCH_FIELDS(event, noted_at)
};

struct Profiles {
  static constexpr auto kType = "profiles";
  std::vector<RankStacks> ranks;
  RANKWATCH_FIELDS(ranks)
};

struct Output {
  static constexpr auto kType = "output";
  Rank rank = 0;
  bool errors = false;
  std::string bytes;  // empty at the end of the stream
  // The bytes were read after the agent began to end the ranks. What a rank prints in answer to our signal is no
  // evidence of why the job ended.
  bool after_stop = false;
  Millis noted_at{};
  // What has been sent of the stream before this. A new coordinator may have stored some of these bytes already.
  std::uint64_t offset = 0;
  std::int64_t lines = 0;
  RANKWATCH_FIELDS(rank, errors, bytes, after_stop, noted_at, offset, lines)

  [[nodiscard]] Stream stream() const { return errors ? Stream::errors : Stream::output; }
};

struct InputTaken {
  static constexpr auto kType = "input_taken";
  RANKWATCH_FIELDS()
};

// A node's share of an MPI exchange between the nodes of `ranks`, or between all nodes if `ranks` is empty.
struct Gather {
  static constexpr auto kType = "gather";
  std::string key;
  std::vector<Rank> ranks;
  std::string bytes;
  RANKWATCH_FIELDS(key, ranks, bytes)
};

// The next piece of a rank's report from Nsight Systems.
struct NsysPiece {
  static constexpr auto kType = "nsys_piece";
  Rank rank = 0;
  std::string bytes;
  RANKWATCH_FIELDS(rank, bytes)
};

// No process of the job is left on the node, and all output has been sent.
struct Done {
  static constexpr auto kType = "done";
  RANKWATCH_FIELDS()
};

struct TakenOver {
  static constexpr auto kType = "taken_over";
  Millis now{};  // by the node's monotonic clock
  Ready ready;
  std::optional<Peer> as_peer;
  RANKWATCH_FIELDS(now, ready, as_peer)
};

// All that a node has found, whenever that changes. A process that has ended stays until it has been adopted.
struct Found {
  static constexpr auto kType = "found";
  std::vector<FoundRank> ranks;
  RANKWATCH_FIELDS(ranks)
};

struct Join {
  static constexpr auto kType = "join";
  std::string host;
  Peer as_peer;  // without an address if the node has none
  RANKWATCH_FIELDS(host, as_peer)
};

using Reply = std::variant<Hello, Ready, Routes, Shaped, CheckAnswer, Observed, Profiles, Output, InputTaken, Gather,
                           NsysPiece, Done, TakenOver, Found, Join>;

std::string encode(const Bootstrap& bootstrap);  // one line, with its end
std::string encode(const Order& order);
std::string encode(const Reply& reply);

// These throw Error.
Bootstrap decode_bootstrap(std::string_view line);
Order decode_order(std::string_view bytes);
Reply decode_reply(std::string_view bytes);

}  // namespace rankwatch
