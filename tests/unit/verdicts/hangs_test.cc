#include "tests/unit/scene.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

TEST_CASE("a stall is blamed on the blocked rank that the others wait for") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  SUBCASE("once the time-out has passed") {
    scene.stand_still(9);
    CHECK(scene.verdict().cause == Cause::none);
    scene.stand_still(2);
    CHECK(scene.outcome() == "hang 2 load_shard");
    CHECK(scene.verdict().nodes == std::set<Node>{1});
    scene.work(1);
    CHECK(scene.verdict().cause == Cause::none);
  }
  SUBCASE("not while bytes pass between ranks") {
    scene.work(100);
    CHECK(scene.verdict().cause == Cause::none);
  }
  SUBCASE("unless those are only a GPU job's keep-alive messages") {
    scene.has_cuda = true;
    for (int second = 0; second < 11; ++second) {
      scene.add(0,
                Counters{.interval = 1s, .ranks = {{.traffic = {{.connection = 7, .bytes = 100}}, .has_cuda = true}}});
      scene.stand_still(1);
    }
    CHECK(scene.outcome() == "hang 2 load_shard");
  }
  SUBCASE("not if it has just woken") {
    scene.stand_still(20);
    scene.actors[2].cpu = 0.3;
    scene.stand_still(1);
    CHECK(scene.verdict().cause == Cause::none);
  }
  SUBCASE("not while a node is silent") {
    scene.stand_still(20);
    scene.add(1, NodeSilent{});
    CHECK(scene.verdict().cause == Cause::none);
  }
  SUBCASE("not while a waiter comes and goes, as it does over an invisible transport") {
    for (int step = 0; step < 30; ++step) {
      scene.actors[0].thread.python[1].locals = step;
      scene.stand_still(1);
    }
    CHECK(scene.verdict().cause == Cause::none);
  }
  SUBCASE("though the waiters spin") {
    for (const Rank rank : {0, 1, 3}) scene.actors[rank].cpu = 1;
    scene.stand_still(11);
    CHECK(scene.outcome() == "hang 2 load_shard");
  }
}

TEST_CASE("a rank that computes is hung only at the busy time-out, and a stopped one at once") {
  Scene scene;
  scene.actors[1] = computing_in("evaluate");
  scene.stand_still(58);
  CHECK(scene.verdict().cause == Cause::none);
  scene.stand_still(3);
  CHECK(scene.outcome() == "hang 1 evaluate");
  scene.work(1);
  scene.actors[1].thread.state = "T";
  scene.stand_still(2);
  CHECK(scene.outcome() == "none");  // another of its processes still computes
  scene.work(1);
  scene.actors[1].cpu = 0;
  scene.stand_still(2);
  CHECK(scene.outcome() == "hang 1 evaluate");
}

TEST_CASE("the flight recorder clears a rank that no one waits for") {
  Scene scene;
  scene.actors[0].collectives = {recorded(5, false, "1")};
  scene.actors[1] = receiving_from(0);
  scene.actors[2] = blocked_in("load_shard");
  scene.actors[2].collectives = {recorded(4, true, "1")};
  scene.actors[3] = blocked_in("idle");
  scene.stand_still(11);
  CHECK(scene.outcome() == "hang 2 load_shard");
  CHECK(scene.verdict().chain == "1 → recv → 0 → all_reduce #5 of group 1 → 2 → a lock, queue or event");
}

TEST_CASE("when all ranks wait") {
  Scene scene;
  SUBCASE("alike, none is blamed") {
    scene.stand_still(11);
    CHECK(scene.outcome() == "hang step");
  }
  SUBCASE("in different collectives, the smaller side is named") {
    scene.actors[3] = in_collective("broadcast");
    scene.stand_still(11);
    CHECK(scene.outcome() == "collective-mismatch 3 step");
  }
  SUBCASE("and one has gone on to a later line, the advice names both lines and guesses no reason") {
    scene.actors[3] = in_collective("barrier", 25);
    scene.stand_still(11);
    CHECK(contains(scene.verdict().advice, "takes rank 3 to line 25 while ranks 0-2 are at line 20"));
  }
  SUBCASE("in equal halves, both are named and neither surely") {
    scene.actors[2] = scene.actors[3] = in_collective("broadcast");
    scene.stand_still(11);
    CHECK(scene.verdict().ranks.size() == 4);
    CHECK(scene.verdict().confidence == Confidence::possible);
  }
}

TEST_CASE("ranks that wait to start name the one that never joined") {
  Scene scene;
  for (auto& entry : scene.actors) entry.second = in_collective("init_process_group");
  scene.actors[3] = computing_in("import_all");
  scene.stand_still(20);
  CHECK(scene.verdict().cause == Cause::none);
  scene.actors[3] = blocked_in("read_config");
  scene.stand_still(11);
  CHECK(scene.outcome() == "rendezvous 3 read_config");
}

TEST_CASE("ranks that all compute are not hung, however long it takes") {
  Scene scene;
  scene.set_all(computing_in("solve"));
  scene.stand_still(100);
  CHECK(scene.verdict().cause == Cause::none);
}

}  // namespace
}  // namespace rankwatch
