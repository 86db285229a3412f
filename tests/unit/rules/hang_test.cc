// One test for each rule of diagnostics/rules/hang. Each has a twin in which the rule must find nothing.
#include <doctest/doctest.h>

#include "common/base/strf.h"
#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

std::string watchdog_timeout(int rank, const std::string& call) {
  return strf(
      "[rank{0}]:[E ProcessGroupNCCL.cpp:607] [Rank {0}] Watchdog caught collective operation timeout: "
      "WorkNCCL(SeqNum=7, OpType={1}, NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600001 milliseconds\n",
      rank, call);
}

std::string watchdog_counts(int rank, int enqueued) {
  return strf("[rank{0}]:[E] [PG ID 0 Rank {0}] Last enqueued NCCL work: {1}, last completed NCCL work: 6.\n", rank,
              enqueued);
}

std::string timeout_in(int rank, const std::string& call) {
  return strf(
      "[rank{0}]: Traceback (most recent call last):\n[rank{0}]:   File \"/work/job.py\", line 5, in <module>\n"
      "[rank{0}]:   File \"/env/site-packages/torch/distributed/distributed_c10d.py\", line 9, in {1}\n"
      "[rank{0}]: RuntimeError: [gloo] Timed out waiting 5000ms for recv operation\n",
      rank, call);
}

std::string dump_of(int rank, const std::string& innermost) {
  return strf(
      "Process {}: python job.py --local_rank={}\nThread 1 (idle): \"MainThread\"\n    {}\n    <module> (job.py:9)\n",
      100 + rank, rank, innermost);
}

Manifest attached() { return {.nodes = {{"n1"}, {"n2"}}, .attached_to = "job.py"}; }

TEST_CASE("absent-in-recorders: the dump files name the rank that never began a call") {
  const auto with_rank_2_at = [](const Collective& last) {
    Scene scene;
    scene.end(0, {.code = 1}, timed_out());
    for (const Rank rank : {0, 1, 3}) scene.add(0, Dumped{rank, {recorded(7, false)}});
    scene.add(1, Dumped{2, {last}});
    return scene.found("absent-in-recorders");
  };
  CHECK(with_rank_2_at(recorded(6, true)) == "hang 2");
  CHECK(with_rank_2_at(recorded(7, false)).empty());
}

TEST_CASE("unmatched-message: a receive waits for another tag than its peer sends") {
  const auto in_mpi = [](const char* call, const MpiTransfer& transfer) {
    Actor actor = computing_in("exchange");
    actor.thread.python.clear();
    actor.thread.native = {{.function = call, .module = "/usr/lib/libmpi.so.40"},
                           {.function = "main", .file = "/work/job.c", .line = 9, .module = "/work/job"}};
    actor.mpi = MpiCalls{.call = call, .open = {transfer}};
    return actor;
  };
  const auto with_tag = [&](int tag) {
    Scene scene{2};
    scene.actors[0] = in_mpi("MPI_Ssend", {.is_send = true, .peer = 1, .tag = tag, .communicator = kMpiWorld});
    scene.actors[1] = in_mpi("MPI_Recv", {.peer = 0, .tag = 0, .communicator = kMpiWorld});
    scene.stand_still(12);
    return scene.found("unmatched-message");
  };
  CHECK(with_tag(1) == "hang 0-1");
  CHECK(with_tag(0).empty());
}

TEST_CASE("all-stuck: ranks that all sleep are hung, unless their sleep has an end") {
  Scene scene;
  scene.set_all(blocked_in("rest", {.name = "sleep", .timeout = 20s}));
  scene.stand_still(19);
  CHECK(scene.found("all-stuck").empty());
  scene.set_all(blocked_in("load", {.name = "read", .path = "/data/x"}));
  scene.stand_still(12);
  CHECK(scene.found("all-stuck") == "hang");
  CHECK(scene.verdict().chain.ends_with("read of /data/x"));
}

TEST_CASE("all-waiting: ranks that all wait alike are hung, unless they spin in what may be a long transfer") {
  Scene scene;
  for (auto& entry : scene.actors) entry.second.cpu = 1;
  scene.stand_still(30);
  CHECK(scene.found("all-waiting").empty());
  scene.set_all(in_collective("all_reduce"));
  scene.stand_still(12);
  CHECK(scene.found("all-waiting") == "hang");
}

TEST_CASE("awaited-at-timeout: the watchdogs' counts show the rank that is behind") {
  const auto with_rank_2_at = [](int enqueued) {
    return explained(watchdog_timeout(0, "ALLREDUCE") + watchdog_counts(0, 7) + watchdog_counts(1, 7) +
                     watchdog_counts(2, enqueued));
  };
  CHECK(found_by(with_rank_2_at(6), "awaited-at-timeout") == "hang 2");
  CHECK(found_by(with_rank_2_at(7), "awaited-at-timeout").empty());
}

TEST_CASE("awaited-rank: a rank that the others wait for is hung, unless it reads or writes") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  scene.actors[2].io = 100000;
  scene.stand_still(100);
  CHECK(scene.found("awaited-rank").empty());
  scene.actors[2].io = 0;
  scene.stand_still(12);
  CHECK(scene.found("awaited-rank") == "hang 2");
}

TEST_CASE("deadlock: two ranks that wait for each other are a cycle, and a chain that ends is not") {
  Scene scene;
  scene.actors[1] = receiving_from(2);
  scene.actors[2] = blocked_in("load_shard");
  scene.stand_still(11);
  CHECK(scene.found("deadlock").empty());
  scene.actors[2] = receiving_from(1);
  scene.stand_still(11);
  CHECK(scene.found("deadlock") == "hang 1-2");
}

TEST_CASE("different-collectives: the stacks show one rank in another collective") {
  Scene scene;
  scene.stand_still(11);
  CHECK(scene.found("different-collectives").empty());
  scene.actors[3] = in_collective("broadcast");
  scene.stand_still(12);
  CHECK(scene.found("different-collectives") == "collective-mismatch 3");
}

TEST_CASE("different-timeouts: the watchdogs timed out in different calls with one number") {
  const auto others = watchdog_timeout(0, "ALLREDUCE") + watchdog_timeout(1, "ALLREDUCE");
  CHECK(found_by(explained(others + watchdog_timeout(2, "BROADCAST")), "different-timeouts") ==
        "collective-mismatch 2");
  CHECK(found_by(explained(others + watchdog_timeout(2, "ALLREDUCE")), "different-timeouts").empty());
}

TEST_CASE("different-tracebacks: one rank timed out in another collective than the rest") {
  const auto others = timeout_in(0, "all_reduce") + timeout_in(1, "all_reduce");
  CHECK(found_by(explained(others + timeout_in(2, "barrier")), "different-tracebacks") == "collective-mismatch 2");
  CHECK(found_by(explained(others + timeout_in(2, "all_reduce")), "different-tracebacks").empty());
}

TEST_CASE("endless-call: a call that all have launched and none ends is a hang, unless a GPU is under load") {
  Scene scene;
  scene.has_cuda = true;
  for (const Rank rank : {0, 1, 2, 3}) scene.actors[rank] = waiting_for_gpu(rank, {{"AllReduce", 64, "Float32"}});
  scene.stand_still(14);
  CHECK(scene.found("endless-call") == "hang");
  scene.add(0, Health{.state = {.gpus = {{.power_watts = 600, .power_limit_watts = 700, .ranks = {0}}}}});
  CHECK(scene.found("endless-call").empty());
}

TEST_CASE("error-before-hang: the awaited rank's last error is cited, unless the job has worked since") {
  const auto after_work_of = [](int seconds) {
    Scene scene;
    scene.print(2, "Exception in thread Thread-1:\n" + raised("prefetch", "KeyError: 3"));
    scene.work(seconds);
    scene.actors[2] = blocked_in("next_batch");
    scene.stand_still(11);
    CHECK(scene.outcome() == "hang 2 next_batch");
    return scene.found("error-before-hang");
  };
  CHECK(after_work_of(0) == "exception 2");
  CHECK(after_work_of(10).empty());
}

TEST_CASE("horovod-stall: Horovod names the ranks that are missing") {
  const std::string notice = "Stalled ops: allreduce.1 [missing ranks: 2]\n";
  CHECK(found_by(explained(steps(5) + notice), "horovod-stall") == "hang 2");
  CHECK(found_by(explained(notice + steps(5)), "horovod-stall") == "straggler 2");
  CHECK(found_by(explained(steps(5)), "horovod-stall").empty());
}

TEST_CASE("missing-ranks: attach says which ranks it has not found") {
  Scene scene{4, attached()};
  CHECK(scene.found("missing-ranks").empty());
  scene.actors.erase(3);
  scene.add(1, RankGone{3});
  scene.stand_still(11);
  CHECK(scene.found("missing-ranks") == "unknown");
}

TEST_CASE("ras: NCCL's monitor names a rank that is behind") {
  const std::string behind =
      "Communicator ranks have different AllReduce operation counts\n  3 ranks have launched up to operation 7\n"
      "  Rank 2 has launched up to operation 6\n    Rank 2 has launched up to operation 6 -- GPU 0 managed by process "
      "102 on node 10.0.0.2\n";
  CHECK(found_by(explained(behind), "ras") == "hang 2");
  CHECK(explained("Communicators... (0.00s)\n").cause == Cause::none);
  CHECK(found_by(explained(steps(5)), "ras").empty());
}

TEST_CASE("recorded-mismatch: the recorders show whose size differs, and another shape of the same size does not") {
  Scene scene;
  for (auto& entry : scene.actors)
    entry.second.collectives = {recorded(7, false, "0", entry.first == 0 ? "[2,4]" : "[8]")};
  scene.stand_still(11);
  CHECK(scene.found("recorded-mismatch").empty());
  scene.actors[1].collectives = {recorded(7, false, "0", "[9]")};
  scene.stand_still(1);
  CHECK(scene.found("recorded-mismatch") == "collective-mismatch 1");
}

TEST_CASE("stack-dumps: the process that does not wait holds up the rest, unless the job has worked since") {
  const std::string waits = "all_reduce (torch/distributed/distributed_c10d.py:9)";
  const auto dumps = dump_of(0, waits) + dump_of(1, "load (job.py:4)") + dump_of(2, waits);
  CHECK(found_by(explained(dumps), "stack-dumps") == "hang 1");
  CHECK(found_by(explained(dumps + steps(5)), "stack-dumps").empty());
}

TEST_CASE("standstill: a wait that is too short for a hang is told of, and accuses no one") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  scene.work(5);
  CHECK(scene.found("standstill").empty());
  scene.stand_still(5);
  CHECK(scene.found("standstill") == "none 2");
  CHECK(scene.verdict().cause == Cause::none);
  CHECK(contains(scene.verdict().summary, "for rank 2 on n2"));
}

TEST_CASE("long-silence: a job that has printed nothing for long before its time limit was hung") {
  std::string log;
  for (int step = 10; step < 30; ++step) log += strf("2026-03-09 10:{}:00,123 INFO step {} loss 0.5\n", step, step);
  const auto ended_at = [](const char* time) {
    return strf("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-{} DUE TO TIME LIMIT ***\n", time);
  };
  const auto verdict = explained(log + ended_at("10T09:00:10"));
  CHECK(found_by(verdict, "long-silence") == "hang");
  CHECK(verdict.cause == Cause::hang);
  CHECK(contains(verdict.log_line, "step 29"));
  const std::string answer = "W0309 13:00:09.000 77 api.py:704] Received 15 death signal, shutting down workers\n";
  CHECK(explained(log + answer + ended_at("09T13:00:10")).cause == Cause::hang);
  CHECK(explained(log + ended_at("09T10:35:00")).cause == Cause::preempted);
  CHECK(explained(log + ended_at("09T12:29:30")).cause == Cause::preempted);  // the scheduler is two zones further east
  CHECK(explained(log + steps(1) + ended_at("10T09:00:10")).cause == Cause::preempted);
  CHECK(explained("2026-03-09 08:00:00 start\n" + log + ended_at("09T13:00:10")).cause == Cause::preempted);
}

TEST_CASE("repeated-wait: a log ends in notices that the job waits") {
  const std::string notice = "INFO: still waiting for the other workers\n";
  const auto notices = steps(5) + notice + notice + notice;
  CHECK(found_by(explained(notices), "repeated-wait") == "hang");
  CHECK(explained(notices + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:00 DUE TO TIME LIMIT ***\n").cause ==
        Cause::hang);
  CHECK(explained(notices + steps(1)).cause == Cause::none);
  CHECK(explained(steps(5) + notice).cause == Cause::none);
  CHECK(explained(notices + raised("fit", "ValueError: b")).cause == Cause::exception);
}

TEST_CASE("unfinished-init: NCCL began to set up a communicator and never finished") {
  const std::string line = "n1:100:100 [0] NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0 - Init ";
  CHECK(found_by(explained(line + "START\n"), "unfinished-init") == "rendezvous");
  CHECK(found_by(explained(line + "START\n" + line + "COMPLETE\n"), "unfinished-init").empty());
}

TEST_CASE("unread-stacks: a rank whose stacks cannot be read is listed, and not accused") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  scene.stand_still(11);
  CHECK(scene.found("unread-stacks").empty());
  scene.actors[3].thread.python.clear();
  scene.stand_still(1);
  CHECK(scene.found("unread-stacks") == "none 3");
  CHECK(scene.outcome() == "hang 2 load_shard");
}

TEST_CASE("wait-apart: one rank waits in the same call on another line") {
  Scene scene;
  scene.stand_still(11);
  CHECK(scene.found("wait-apart").empty());
  scene.actors[1] = in_collective("all_reduce", 25);
  scene.stand_still(12);
  CHECK(scene.found("wait-apart") == "hang 1");
}

}  // namespace
}  // namespace rankwatch
