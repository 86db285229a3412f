#include <doctest/doctest.h>

#include "diagnostics/model/socket_fallback.h"
#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

const NcclCall kReduce{"AllReduce", 64, "Float32"};

void put_in_step(Scene& scene) {
  scene.has_cuda = true;
  for (const Rank rank : {0, 1, 2, 3}) scene.actors[rank] = waiting_for_gpu(rank, {kReduce, kReduce});
}

std::string outcome_after_stall(Scene& scene) {
  scene.stand_still(14);
  return scene.outcome();
}

TEST_CASE("a call that seems never to end is no hang where a CUDA graph hides the later calls") {
  Scene scene;
  put_in_step(scene);
  scene.actors[1].communicators[0].captured = true;
  scene.stand_still(14);
  CHECK(scene.verdict().cause == Cause::none);
}

TEST_CASE("a rank whose own GPU keeps it behind gets the busy time-out") {
  Scene scene;
  put_in_step(scene);
  scene.actors[2] = waiting_for_gpu(2, {kReduce});
  scene.stand_still(14);
  CHECK(scene.verdict().cause == Cause::none);
  scene.stand_still(50);
  CHECK(scene.outcome() == "hang 2 step");
}

TEST_CASE("a rank with a call too many is the culprit, not the ranks that seem behind") {
  Scene scene;
  put_in_step(scene);
  scene.actors[1] = waiting_for_gpu(1, {kReduce, {"Broadcast from 0", 1, "Int8"}, kReduce});
  CHECK(outcome_after_stall(scene) == "collective-mismatch 1 step");
}

TEST_CASE("equal bytes suffice for a call that only moves data, and not for one that adds") {
  for (const std::string call : {"AllGather", "AllReduce"}) {
    Scene scene;
    put_in_step(scene);
    for (Rank rank = 0; rank < 4; ++rank)
      scene.actors[rank] = waiting_for_gpu(rank, {{call, rank == 3 ? 128 : 64, rank == 3 ? "Float16" : "Float32"}});
    CHECK(outcome_after_stall(scene) == (call == "AllGather" ? "hang step" : "collective-mismatch 3 step"));
  }
}

TEST_CASE("a receive without its send points at the sender") {
  Scene scene;
  put_in_step(scene);
  const auto calls = scene.actors[3].communicators;
  scene.actors[3] = blocked_in("load");
  scene.actors[3].communicators = calls;
  scene.actors[0].communicators[0].peers = {{.peer = 3, .receives = 1}};
  CHECK(outcome_after_stall(scene) == "hang 3 load");
  CHECK(contains(scene.verdict().chain, "0 → Recv → 3"));
}

TEST_CASE("the traffic with which RAS answers our query does not end a hang, and later traffic does") {
  Scene scene;
  put_in_step(scene);
  scene.actors[2] = blocked_in("load");
  REQUIRE(outcome_after_stall(scene) == "hang 2 load");
  scene.add({}, RasAsked{1});
  scene.add(0, RasAnswer{1, "Communicators..."});
  scene.work(1);
  CHECK(scene.outcome() == "hang 2 load");
  scene.work(2);
  CHECK(scene.outcome() == "none");
}

TEST_CASE("a rank that has left is not taken for hung because RAS gets no answer from it") {
  Scene scene;
  scene.end(2, {});
  scene.stand_still(11);
  scene.add(
      0,
      RasAnswer{
          1, "Missing communicator data\n#0-0 (1) INCOMPLETE\n  Rank 2 -- GPU 0 managed by process 102 on node n2\n"});
  REQUIRE(scene.found("ras") == "hang 2");
  CHECK(scene.outcome() == "early-exit 2");
}

TEST_CASE("an Xid is the cause only if it was not survived, and is of a GPU that the job uses") {
  Scene scene;
  scene.add(1, Health{.state = {.gpus = {{.pci = "00000000:9B:00.0", .ranks = {3}}, {.pci = "00000000:9C:00.0"}}}});
  const auto fail = [&](const char* pci, int seconds) {
    scene.add(1, Xid{pci, 95});
    scene.work(seconds);
    scene.end(3, {.code = 1}, "CUDA error: unspecified launch failure");
    return scene.outcome();
  };
  SUBCASE("both") { CHECK(fail("0000:9b:00", 1) == "gpu-fault 3"); }
  SUBCASE("survived") { CHECK(fail("0000:9b:00", 200) == "cuda-error 3"); }
  SUBCASE("another job's") { CHECK(fail("0000:9c:00", 1) == "cuda-error 3"); }
}

TEST_CASE("sockets beside an active port are warned of, unless they were asked for") {
  Scene scene;
  scene.add(0, Inventory{"installed", {}});
  scene.add(0, NcclSaid{.transport = "NET/Socket"});
  scene.add(0, Health{.ports = {{.name = "mlx5_0:1"}}});
  CHECK_FALSE(find_socket_fallback(scene.model));
  scene.add(0, Health{.ports = {{.name = "mlx5_0:1", .active = true}}});
  CHECK(find_socket_fallback(scene.model).value().port.name == "mlx5_0:1");
  scene.add(0, Inventory{"installed", {{"variable NCCL_IB_DISABLE", "1"}}});
  CHECK_FALSE(find_socket_fallback(scene.model));
}

TEST_CASE("without NCCL's word, only steady traffic between the nodes' ranks shows that it uses sockets") {
  constexpr Fingerprint kConnection = 64;
  const auto is_found = [&](Rank peer, int period, std::optional<std::int64_t> calls) {
    Scene scene;
    scene.add(0, Inventory{"installed", {}});
    scene.add(0, Health{.ports = {{.name = "mlx5_0:1", .active = true}}});
    scene.add(0, Counters{.ranks = {{.rank = 0, .opened = {kConnection}}}});
    scene.add(peer / 2, Counters{.ranks = {{.rank = peer, .opened = {kConnection}}}});
    for (int second = 0; second < 60; ++second) {
      const Traffic traffic{.connection = kConnection, .bytes = second % period == 0 ? 500'000'000U : 100U};
      scene.add(0, Counters{.interval = 1s, .ranks = {{.rank = 0, .traffic = {traffic}, .nccl_calls = calls}}});
    }
    const auto found = find_socket_fallback(scene.model);
    return found && found->is_inferred;
  };
  CHECK(is_found(2, 1, 5));
  CHECK_FALSE(is_found(2, 5, 5));
  CHECK_FALSE(is_found(1, 1, 5));
  CHECK_FALSE(is_found(2, 1, std::nullopt));
}

}  // namespace
}  // namespace rankwatch
