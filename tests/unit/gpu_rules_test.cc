#include <doctest/doctest.h>

#include <numeric>

#include "diagnostics/check/check_result.h"
#include "diagnostics/rules/nccl_evidence.h"
#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

// Spinning in a synchronisation, after these calls on the world's communicator.
Actor launched(Rank rank, std::vector<NcclCall> calls) {
  Actor actor = computing_in("step");
  actor.thread.native = {{.function = "cuStreamSynchronize", .module = "/usr/lib/libcuda.so.1"}};
  auto& world = actor.communicators.emplace_back(
      Communicator{.id = "c0", .rank = rank, .size = 4, .launched = std::ssize(calls)});
  for (int index = 0; index < std::ssize(calls); ++index) world.recent.push_back(index);
  world.kinds = std::move(calls);
  return actor;
}

const NcclCall kReduce{"AllReduce", 64, "Float32"};

Scene in_step() {
  Scene scene;
  scene.has_cuda = true;
  for (Rank rank = 0; rank < 4; ++rank) scene.actors[rank] = launched(rank, {kReduce, kReduce});
  return scene;
}

std::string outcome_of(Scene& scene) {
  scene.pass(14);
  return scene.outcome();
}

TEST_CASE("a call that never ends is a hang, unless a graph or a loaded GPU may explain it") {
  auto scene = in_step();
  SUBCASE("idle power") { CHECK(outcome_of(scene) == "hang step"); }
  SUBCASE("a graph") {
    scene.actors[1].communicators[0].captured = true;
    CHECK(outcome_of(scene) == "none");
  }
  SUBCASE("load") {
    scene.add(0, Health{.state = {.gpus = {{.power_watts = 600, .power_limit_watts = 700, .ranks = {0}}}}});
    CHECK(outcome_of(scene) == "none");
  }
}

TEST_CASE("a rank whose own GPU keeps it behind gets the busy time-out") {
  auto scene = in_step();
  scene.actors[2] = launched(2, {kReduce});
  CHECK(outcome_of(scene) == "none");
  scene.pass(50);
  CHECK(scene.outcome() == "hang 2 step");
}

TEST_CASE("a rank with a call too many is the culprit, not the ranks that seem behind") {
  auto scene = in_step();
  scene.actors[1] = launched(1, {kReduce, {"Broadcast from 0", 1, "Int8"}, kReduce});
  CHECK(outcome_of(scene) == "collective-mismatch 1 step");
}

TEST_CASE("equal bytes suffice for a call that only moves data, and not for one that adds") {
  for (const std::string call : {"AllGather", "AllReduce"}) {
    auto scene = in_step();
    for (Rank rank = 0; rank < 4; ++rank)
      scene.actors[rank] = launched(rank, {{call, rank == 3 ? 128 : 64, rank == 3 ? "Float16" : "Float32"}});
    CHECK(outcome_of(scene) == (call == "AllGather" ? "hang step" : "collective-mismatch 3 step"));
  }
}

TEST_CASE("a receive without its send points at the sender") {
  auto scene = in_step();
  const auto calls = scene.actors[3].communicators;
  scene.actors[3] = blocked_in("load");
  scene.actors[3].communicators = calls;
  scene.actors[0].communicators[0].peers = {{.peer = 3, .receives = 1}};
  CHECK(outcome_of(scene) == "hang 3 load");
  CHECK(contains(scene.verdict().chain, "0 → Recv → 3"));
}

TEST_CASE("an Xid is the cause only if it is recent, and of a GPU that the job uses") {
  Scene scene;
  scene.add(1, Health{.state = {.gpus = {{.pci = "00000000:9B:00.0", .ranks = {3}}, {.pci = "00000000:9C:00.0"}}}});
  const auto fail = [&](const char* pci, int seconds) {
    scene.add(1, Xid{pci, 95});
    scene.pass(seconds, true);
    scene.end(3, {.code = 1}, "CUDA error: unspecified launch failure");
    return scene.outcome();
  };
  SUBCASE("both") { CHECK(fail("0000:9b:00", 5) == "gpu-fault 3"); }
  SUBCASE("survived") { CHECK(fail("0000:9b:00", 200) == "cuda-error 3"); }
  SUBCASE("another job's") { CHECK(fail("0000:9c:00", 5) == "cuda-error 3"); }
}

TEST_CASE("sockets beside an active port are warned of, unless they were asked for") {
  Scene scene;
  scene.add(0, Inventory{"installed", {}});
  scene.add(0, NcclSaid{.transport = "NET/Socket"});
  scene.add(0, Health{.ports = {{.name = "mlx5_0:1"}}});
  CHECK(socket_fallback(scene.model).empty());
  scene.add(0, Health{.ports = {{.name = "mlx5_0:1", .active = true}}});
  CHECK(contains(socket_fallback(scene.model), "mlx5_0:1"));
  scene.add(0, Inventory{"installed", {{"variable NCCL_IB_DISABLE", "1"}}});
  CHECK(socket_fallback(scene.model).empty());
}

TEST_CASE("narrowing finds any one or two bad nodes in few rounds, and none among sound ones") {
  for (int count = 3; count <= 12; ++count) {
    std::vector<Node> nodes(count);
    std::iota(nodes.begin(), nodes.end(), 0);
    for (Node first = -1; first < count; ++first) {
      for (Node second = first; second <= (count >= 6 && first >= 0 ? count - 1 : first); ++second) {
        for (const bool fails : {false, true}) {
          const auto bad = first < 0 ? std::set<Node>{} : std::set{first, second};
          Narrowing narrowing{nodes};
          for (auto pairs = narrowing.next_round(); !pairs.empty(); pairs = narrowing.next_round()) {
            for (const auto& [a, b] : pairs) {
              const bool is_bad = bad.contains(a) || bad.contains(b);
              narrowing.add({a, b, is_bad ? 10.0 : 100.0 + a, is_bad && fails ? "no" : ""});
            }
          }
          REQUIRE(narrowing.culprits() == bad);
          REQUIRE(narrowing.bad_pairs().empty());
          REQUIRE(narrowing.rounds() <= 4);
        }
      }
    }
  }
}

TEST_CASE("a clock is off only by what the round trip cannot explain") {
  NodeResult node;
  judge_clock(node, 108s, 100s, 109s);
  CHECK(node.problems.size() + node.notes.size() == 0);
  judge_clock(node, 40s, 100s, 101s);
  CHECK(node.problems.at(0).starts_with("its clock is 1m behind"));
}

}  // namespace
}  // namespace rankwatch
