// Verdicts that depend on what came first: a hang and its end, and faults that the job survived.
#include <doctest/doctest.h>

#include <csignal>

#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

TEST_CASE("whatever ends a hung job is context") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  scene.stand_still(30);
  std::string ending;
  SUBCASE("Slurm's time limit") {
    scene.add(0, Evicted{"CANCELLED DUE TO TIME LIMIT"});
    ending = "eviction";
  }
  SUBCASE("a request to stop") {
    scene.add({}, Stopping{.cause = StopCause::signal, .signal = SIGTERM});
    ending = "stop-request";
  }
  SUBCASE("a signal to a rank that waits") {
    scene.end(0, {.signal = SIGKILL});
    ending = "killed";
  }
  SUBCASE("a signal to the culprit") {
    scene.end(2, {.signal = SIGKILL});
    ending = "killed";
  }
  SUBCASE("an alarm that raises an error where the culprit hangs") {
    scene.end(2, {.code = 1}, raised("load_shard", "TimeoutExpired: no batch", 40));
    ending = "printed-error";
  }
  const auto verdict = scene.verdict();
  CHECK(outcome_of(verdict) == "hang 2 load_shard");
  REQUIRE(verdict.finding_of(ending) != nullptr);
  CHECK(verdict.finding_of(ending)->role == FindingRole::context);
}

TEST_CASE("a job's own time-out blames the rank that it waited for, and not one that merely idles") {
  Scene scene;
  scene.actors[0].collectives = {recorded(5, false, "1")};
  scene.actors[1] = receiving_from(0);
  scene.actors[2] = blocked_in("load_shard");
  scene.actors[2].collectives = {recorded(4, true, "1")};
  scene.actors[3] = blocked_in("idle");
  scene.stand_still(30);
  scene.end(0, {.code = 1}, timed_out());
  scene.snapshot(Occasion::failure);
  CHECK(scene.outcome() == "hang 2 load_shard");
}

TEST_CASE("a hang that the job got over explains no later end") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  scene.stand_still(30);
  scene.work(10);
  scene.add(0, Evicted{"CANCELLED DUE TO TIME LIMIT"});
  CHECK(scene.outcome() == "preempted");
}

TEST_CASE("a job that is cancelled while it stands still says for how long, and who was awaited") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  scene.stand_still(6);
  scene.add({}, Stopping{.cause = StopCause::signal, .signal = SIGTERM});
  const auto verdict = scene.verdict();
  CHECK(outcome_of(verdict) == "none load_shard");
  CHECK(contains(verdict.summary, "stood still for 6"));
  CHECK(contains(verdict.summary, "rank 2 on n2"));
}

TEST_CASE("an ECC error explains a failure only if the job did not survive it") {
  const auto after_work_of = [](int seconds) {
    Scene scene;
    scene.has_cuda = true;
    for (const int errors : {0, 1})
      scene.add(1, Health{.state = {.gpus = {{.ecc_uncorrected = errors, .ranks = {3}}}}});
    scene.work(seconds);
    scene.end(3, {.code = 1}, raised("forward", "RuntimeError: CUDA error: an illegal memory access was encountered"));
    return scene.outcome();
  };
  CHECK(after_work_of(1) == "gpu-fault 3 forward");
  CHECK(after_work_of(20) == "cuda-error 3 forward");
}

TEST_CASE("an ECC error that the job survived explains no later hang") {
  Scene scene;
  for (const int errors : {0, 1}) scene.add(1, Health{.state = {.gpus = {{.ecc_uncorrected = errors, .ranks = {3}}}}});
  scene.work(20);
  scene.actors[3] = blocked_in("take_lock");
  scene.stand_still(11);
  CHECK(scene.outcome() == "hang 3 take_lock");
  CHECK_FALSE(contains(scene.verdict().advice, "Drain"));
}

TEST_CASE("a link flap explains a time-out only if the job did not survive it") {
  const auto after_work_of = [](int seconds) {
    Scene scene;
    scene.add(1, Health{.ports = {{.name = "mlx5_0:1", .active = true}}});
    scene.add(1, Health{.ports = {{.name = "mlx5_0:1", .active = true, .errors = {{"link_downed", 1}}}}});
    scene.work(seconds);
    scene.stand_still(30);
    scene.end(0, {.code = 1}, timed_out());
    return scene.verdict().cause;
  };
  CHECK(after_work_of(0) == Cause::network);
  CHECK(after_work_of(20) == Cause::hang);
}

TEST_CASE("a child's crash that the rank survived explains no later error") {
  Scene scene;
  scene.add(0, Dying{.rank = 1, .pid = 777, .tid = 777, .signal = SIGSEGV});
  scene.work(10);
  scene.end(1, {.code = 1}, raised("parse", "ValueError: bad"));
  CHECK(scene.outcome() == "exception 1 parse");
}

TEST_CASE("an error on standard output counts, also where a pipe has hidden the status") {
  const auto ended_with = [](int code, const std::string& process_name) {
    Scene scene;
    scene.print(1, raised("forward", "torch.OutOfMemoryError: CUDA out of memory."), Stream::output);
    scene.end({.rank = 1, .code = code, .process_name = process_name});
    return scene.outcome();
  };
  CHECK(ended_with(1, "python3") == "gpu-oom 1 forward");
  CHECK(ended_with(0, "bash") == "gpu-oom 1 forward");
  CHECK(ended_with(0, "python3") == "none");
}

TEST_CASE("the model keeps only the latest rounds of profiles, and the latest snapshots") {
  Scene scene;
  const auto kept_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      scene.add({}, profile_of({8, 5, 11, 9}));
      scene.actors[0] = computing_in("step" + std::to_string(round));
      scene.stand_still(1);
    }
    return scene.model.profiles.rounds.size() + scene.model.snapshots.all().size() +
           scene.model.timelines.of(0).spans.size();
  };
  const auto early = kept_after(10);
  CHECK(kept_after(40) == early);
}

}  // namespace
}  // namespace rankwatch
