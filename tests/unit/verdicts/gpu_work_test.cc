// What the GPUs are at while their ranks wait: NCCL's kernels, the job's own, or nothing that is known.
#include <doctest/doctest.h>

#include <csignal>

#include "common/base/strf.h"
#include "common/records/flight_recorder.h"
#include "diagnostics/knowledge/xids.h"
#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

const NcclCall kSum{"AllReduce", 64, "Float32"};
const NcclCall kCopy{"Broadcast from 0", 64, "Float32"};

// All ranks wait for their GPUs. With `begun`, NCCL's events say that the GPUs are in that call.
void wait_after(Scene& scene, const std::vector<NcclCall>& calls, std::optional<std::int64_t> begun = {}) {
  scene.has_cuda = true;
  for (const Rank rank : {0, 1, 2, 3}) {
    auto& own = (scene.actors[rank] = waiting_for_gpu(rank, calls)).communicators[0];
    own.begun = begun;
    own.is_running = begun.has_value();
  }
}

void stay_in_own_kernel(Scene& scene, Rank rank, std::int64_t begun) {
  scene.actors[rank].communicators[0].begun = begun;
  scene.actors[rank].communicators[0].is_running = false;
}

// The outcomes after the hang time-out and after the busy one.
std::string early_and_late(Scene& scene) {
  scene.stand_still(14);
  const auto early = scene.outcome();
  scene.stand_still(50);
  return early + ", " + scene.outcome();
}

TEST_CASE("a GPU in a kernel that is not NCCL's computes, and its rank is named at the busy time-out") {
  Scene scene;
  wait_after(scene, {kSum, kSum}, 2);
  stay_in_own_kernel(scene, 1, 1);
  SUBCASE("one rank") {
    CHECK(early_and_late(scene) == "none step, hang 1 step");
    CHECK(contains(scene.verdict().summary, "by a kernel on its GPU that is not NCCL's"));
  }
  SUBCASE("all ranks") {
    for (const Rank rank : {0, 2, 3}) stay_in_own_kernel(scene, rank, 1);
    CHECK(early_and_late(scene) == "none, hang step");
  }
}

TEST_CASE("with a dead link no rank is named, however far each CPU has run ahead") {
  Scene scene;
  wait_after(scene, {kSum, kSum, kSum});
  scene.actors[2] = waiting_for_gpu(2, {kSum, kSum});
  SUBCASE("by NCCL's events") {
    for (auto& [rank, actor] : scene.actors) {
      actor.communicators[0].begun = 2;
      actor.communicators[0].is_running = true;
    }
  }
  SUBCASE("by the flight recorder alone") {
    for (auto& [rank, actor] : scene.actors) {
      actor.groups = {{.enqueued = actor.communicators[0].launched, .completed = 1}};
      actor.collectives = {recorded(1, true), recorded(2, false)};
    }
  }
  scene.stand_still(14);
  CHECK(scene.outcome() == "hang step");
}

TEST_CASE("the recorder's timing tells a long kernel from a dead link on any NCCL") {
  Scene scene;
  wait_after(scene, {kSum, kSum});
  for (auto& [rank, actor] : scene.actors) actor.groups = {{.enqueued = 2, .started = 2, .completed = 1}};
  scene.actors[3].groups[0].started = 1;
  CHECK(early_and_late(scene) == "none step, hang 3 step");
}

TEST_CASE("a queue of calls that drains is movement") {
  Scene scene;
  wait_after(scene, std::vector<NcclCall>(40, kCopy));
  for (int completed = 0; completed < 10; ++completed) {
    for (auto& [rank, actor] : scene.actors) actor.groups = {{.enqueued = 40, .completed = completed}};
    scene.stand_still(2);
  }
  CHECK(scene.outcome() == "none");
  scene.stand_still(14);
  CHECK(scene.outcome() == "hang step");
}

TEST_CASE("a broadcast that has completed does not hide a long kernel after it") {
  Scene scene;
  wait_after(scene, {kSum, kCopy, kSum});
  for (auto& [rank, actor] : scene.actors) {
    stay_in_own_kernel(scene, rank, 1);
    actor.groups = {{.enqueued = 3, .completed = 2}};
  }
  scene.stand_still(14);
  CHECK(scene.outcome() == "none");
}

TEST_CASE("without starts, the GPU that draws power is named, unless a small GPU draws that much while it waits") {
  Scene scene;
  wait_after(scene, {kSum, kSum});
  scene.add(0, Health{.state = {.gpus = {{.power_watts = 40, .power_limit_watts = 70, .ranks = {1}}}}});
  SUBCASE("it computes") {
    CHECK(early_and_late(scene) == "none step, hang 1 step");
    CHECK(scene.verdict().confidence == Confidence::possible);
  }
  SUBCASE("it drew far more while the job moved") {
    auto round = profile_of({8, 5, 11, 9});
    round.stacks.ranks[1].profile = Profile{.samples = round.stacks.ranks[1].profile.value_or(Profile{}).samples,
                                            .gpu = GpuPace{.power_watts = 68}};
    scene.add({}, round);
    scene.stand_still(14);
    CHECK(scene.outcome() == "hang step");
  }
}

TEST_CASE("ranks that call two groups in different orders are found, with the line that made the call") {
  Scene scene;
  wait_after(scene, {kSum});
  for (auto& [rank, actor] : scene.actors) {
    actor.groups = {{.enqueued = 1}, {.enqueued = 1}};
    actor.collectives = {recorded(1, false, rank == 3 ? "2" : "1"), recorded(1, false, rank == 3 ? "1" : "2")};
    actor.collectives[0].site = {{.function = "reduce_metrics", .file = "/work/job.py", .line = 7}};
  }
  scene.stand_still(14);
  CHECK(scene.outcome() == "collective-mismatch 3 reduce_metrics");
  CHECK(contains(scene.verdict().advice, "same order"));
}

TEST_CASE("stages that each receive from the other are named, and those behind them are not") {
  Scene scene;
  wait_after(scene, {kSum});
  const std::array<int, 4> senders{1, 2, 1, 2};
  for (auto& [rank, actor] : scene.actors) {
    stay_in_own_kernel(scene, rank, 1);
    actor.communicators[0].peers = {{.peer = senders.at(rank), .receives = 1, .is_receiving = true}};
  }
  scene.stand_still(14);
  CHECK(scene.outcome() == "hang 1-2 step");
}

TEST_CASE("a thread of autograd that spins in a launch waits, and so does one under ROCm") {
  for (const auto* module : {"/usr/lib/libcuda.so.1", "/opt/rocm/libhsa-runtime64.so.1"}) {
    Scene scene;
    wait_after(scene, {kSum, kSum}, 2);
    for (auto& [rank, actor] : scene.actors) {
      actor.other_threads = {{.tid = 9, .name = "pt_autograd_0", .state = "R", .native = {{.module = module}}}};
      actor.thread = blocked_in("step").thread;
      actor.thread.python.insert(actor.thread.python.begin(),
                                 {"backward", "/env/site-packages/torch/autograd/__init__.py"});
    }
    scene.stand_still(14);
    CHECK(scene.outcome() == "hang step");
  }
}

TEST_CASE("a loop of graph replays in a library or at a module's top level is movement") {
  Scene scene;
  wait_after(scene, {kSum});
  for (Fingerprint pass = 1; pass < 10; ++pass) {
    for (auto& [rank, actor] : scene.actors) actor.thread.globals = pass;
    scene.stand_still(2);
  }
  CHECK(scene.outcome() == "none");
  scene.stand_still(14);
  CHECK(scene.outcome() == "hang step");
}

TEST_CASE("ranks that spin while NCCL makes a communicator have not found each other, unless the driver compiles") {
  Scene scene;
  scene.has_cuda = true;
  auto actor = in_collective("all_reduce");
  actor.thread.native = {{.function = "ncclCommInitRankConfig", .module = "/usr/lib/libnccl.so.2"}};
  actor.cpu = 1;
  SUBCASE("alone") {
    scene.set_all(actor);
    scene.stand_still(14);
    CHECK(scene.outcome() == "rendezvous step");
  }
  SUBCASE("compiling") {
    actor.other_threads = {{.native = {{.module = "/usr/lib/libnvidia-ptxjitcompiler.so.1"}}}};
    scene.set_all(actor);
    scene.stand_still(14);
    CHECK(scene.verdict().cause == Cause::none);
  }
}

TEST_CASE("a sleeping rank does not compute because it has a context on a busy GPU") {
  Scene scene;
  wait_after(scene, {kSum, kSum}, 2);
  scene.actors[1] = blocked_in("load");
  scene.add(0, Health{.state = {.gpus = {{.utilization_percent = 100, .processes = {{.rank = 1, .is_stray = true}}}}}});
  scene.stand_still(14);
  CHECK(scene.outcome() == "hang 1 load");
}

TEST_CASE("a checkpoint that flushes in close is not hung at the hang time-out") {
  Scene scene;
  scene.actors[0] = blocked_in("save", {.name = "close"});
  scene.stand_still(14);
  CHECK(scene.verdict().cause == Cause::none);
}

TEST_CASE("a server that naps between its looks for requests is idle") {
  for (const bool listens : {true, false}) {
    Scene scene;
    scene.set_all(blocked_in("serve", {.name = "sleep", .timeout = 2s}));
    for (int second = 0; second < 70; ++second) {
      for (auto& [rank, actor] : scene.actors) {
        ++actor.thread.wakes;
        if (listens) actor.other_threads = {blocked_in("listen", {.name = "poll", .on_listener = true}).thread};
      }
      scene.stand_still(1);
    }
    CHECK(scene.verdict().cause == (listens ? Cause::none : Cause::hang));
  }
}

TEST_CASE("the notice of a pause says when the job's own time-out comes") {
  Scene scene;
  scene.actors[2] = computing_in("compile");
  scene.actors[0].collectives = {recorded(5, false)};
  scene.actors[0].collectives[0].timeout = 30s;
  scene.stand_still(14);
  CHECK(contains(scene.verdict().summary, "the job's own time-out ends it after 30s"));
}

TEST_CASE("the time-out of PyTorch's nccl2 is a victim's word, and no crash") {
  Scene scene;
  scene.actors[2] = blocked_in("load");
  scene.stand_still(5);
  scene.end(0, {.signal = SIGABRT},
            "[E0101 10:00:00 WorkNCCL.cpp:190] Operation timed out after 600000 ms\n"
            "[E0101 10:00:00 ProcessGroupNCCL.cpp:88] Aborting process on rank 0 due to timeout - timeout watchdog\n");
  CHECK(scene.outcome() == "hang 2 load");
}

TEST_CASE("a mismatch on a communicator that all have replaced, or between sibling groups, is none") {
  Scene scene;
  wait_after(scene, {kSum, kSum}, 2);
  for (auto& [rank, actor] : scene.actors) {
    actor.communicators.push_back({.id = "old",
                                   .rank = rank,
                                   .size = 4,
                                   .launched = 1,
                                   .closed = true,
                                   .kinds = {rank == 1 ? kCopy : kSum},
                                   .recent = {0}});
    actor.collectives = {recorded(1, true, "1", rank < 2 ? "[8]" : "[9]")};
    actor.collectives[0].lowest_member = rank < 2 ? 0 : 2;
  }
  scene.stand_still(14);
  CHECK(scene.outcome() == "hang step");
}

TEST_CASE("a driver that is slow to answer does not excuse an assertion in a kernel") {
  Scene scene;
  scene.add(1, Health{.problem = "NVML has not answered for 20s", .driver_hung = true});
  scene.end(3, {.code = 1}, raised("step", "RuntimeError: CUDA error: device-side assert triggered"));
  CHECK(scene.outcome() == "cuda-error 3 step");
}

TEST_CASE("an NVLink's Xid is a fault only if the kernel's log does not call it nonfatal") {
  CHECK(meaning_of({.xid = 145}).blame == Blame::notice);
  CHECK(meaning_of({.xid = 145, .line = "145, RLW_REMAP Fatal XC1"}).blame == Blame::hardware);
  CHECK(meaning_of({.xid = 46}).blame == Blame::hardware);
}

TEST_CASE("a recorder's first unfinished call may be a receive, and its status is read without its calls") {
  const auto entry = [](const char* name, int number, bool retired) {
    return strf(R"({{"profiling_name":"{}","process_group":["3",""],"collective_seq_id":0,"is_p2p":true,)"
                R"("p2p_seq_id":{},"retired":{}}})",
                name, number, retired);
  };
  const auto calls = read_flight_recorder(strf(R"({{"pg_config":{{"3":{{"ranks":"[4, 6]"}}}},"entries":[{},{},{}]}})",
                                               entry("nccl:send 0->1", 1, true), entry("nccl:recv 0<-1", 2, false),
                                               entry("nccl:send 0->1", 3, false)));
  REQUIRE(calls.size() == 1);
  CHECK(strf("{} {} {}", calls[0].call, calls[0].peer.value_or(-1), calls[0].lowest_member) == "recv 6 4");
  const auto groups = read_group_status(R"({"pg_status":{"0":{"last_enqueued_collective":"9",)"
                                        R"("last_started_collective":"-1","last_completed_collective":"7"}}})");
  REQUIRE(groups.size() == 1);
  CHECK((groups[0].enqueued == 9 && !groups[0].started && groups[0].completed == 7));
}

}  // namespace

}  // namespace rankwatch
