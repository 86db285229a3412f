#include "tests/unit/scene.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

Collective recorded(std::int64_t sequence, bool finished, const std::string& group = "0",
                    const std::string& sizes = "[8]") {
  return {.group = group,
          .sequence = sequence,
          .call = "all_reduce",
          .sizes = sizes,
          .types = "Float",
          .finished = finished};
}

TEST_CASE("a stall is blamed on the blocked rank that the others wait for") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  SUBCASE("once the time-out has passed") {
    scene.pass(9);
    CHECK(scene.outcome() == "none");
    scene.pass(2);
    CHECK(scene.outcome() == "hang 2 load_shard");
    CHECK(scene.verdict().nodes == std::set{1});
    scene.pass(1, true);
    CHECK(scene.outcome() == "none");
  }
  SUBCASE("not while bytes pass between ranks") {
    scene.pass(100, true);
    CHECK(scene.outcome() == "none");
  }
  SUBCASE("unless those are only a GPU job's keep-alive messages") {
    scene.has_cuda = true;
    scene.pass(1, true);
    scene.pass(9);
    CHECK(scene.outcome() == "hang 2 load_shard");
  }
  SUBCASE("never while it reads or writes") {
    scene.actors[2].io = 100000;
    scene.pass(100);
    CHECK(scene.outcome() == "none");
  }
  SUBCASE("not if it has just woken") {
    scene.pass(20);
    scene.actors[2].cpu = 0.3;
    scene.pass(1);
    CHECK(scene.outcome() == "none");
  }
  SUBCASE("not while a node is silent") {
    scene.pass(20);
    scene.add(1, NodeSilent{});
    CHECK(scene.outcome() == "none");
  }
  SUBCASE("not while a waiter comes and goes, as it does over an invisible transport") {
    for (int step = 0; step < 30; ++step) {
      scene.actors[0].thread.python[1].locals = step;
      scene.pass(1);
    }
    CHECK(scene.outcome() == "none");
  }
  SUBCASE("though the waiters spin") {
    for (const Rank rank : {0, 1, 3}) scene.actors[rank].cpu = 1;
    scene.pass(11);
    CHECK(scene.outcome() == "hang 2 load_shard");
  }
}

TEST_CASE("a rank that computes is hung only at the busy time-out, and a stopped one at once") {
  Scene scene;
  scene.actors[1] = computing_in("evaluate");
  scene.pass(58);
  CHECK(scene.outcome() == "none");
  scene.pass(3);
  CHECK(scene.outcome() == "hang 1 evaluate");
  scene.pass(1, true);
  scene.actors[1].thread.state = "T";
  scene.pass(2);
  CHECK(scene.outcome() == "hang 1 evaluate");
}

TEST_CASE("a rank whose stacks cannot be read is listed, not accused, while another explains the stall") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  scene.actors[3].thread.python.clear();
  scene.pass(11);
  CHECK(scene.outcome() == "hang 2 load_shard");
  CHECK(scene.verdict().evidence.back() == "the stacks of rank 3 could not be read");
}

TEST_CASE("the flight recorder clears a rank that no one waits for") {
  Scene scene;
  scene.actors[0].collectives = {recorded(5, false, "1")};
  scene.actors[1] = receiving_from(0);
  scene.actors[2] = blocked_in("load_shard");
  scene.actors[2].collectives = {recorded(4, true, "1")};
  scene.actors[3] = blocked_in("idle");
  scene.pass(11);
  CHECK(scene.outcome() == "hang 2 load_shard");
  CHECK(scene.verdict().chain == "1 → recv → 0 → all_reduce #5 of group 1 → 2 → a lock, queue or event");
}

TEST_CASE("when all ranks wait") {
  Scene scene;
  SUBCASE("alike, none is blamed") {
    scene.pass(11);
    CHECK(scene.outcome() == "hang step");
  }
  SUBCASE("alike and spinning, it may be a long transfer") {
    for (auto& entry : scene.actors) entry.second.cpu = 1;
    scene.pass(30);
    CHECK(scene.outcome() == "none");
  }
  SUBCASE("in different collectives, the smaller side is named") {
    scene.actors[3] = in_collective("broadcast");
    scene.pass(11);
    CHECK(scene.outcome() == "collective-mismatch 3 step");
    CHECK_FALSE(contains(scene.verdict().advice, "uneven"));
  }
  SUBCASE("and one has gone on to a barrier after the loop, the inputs are uneven") {
    scene.actors[3] = in_collective("barrier", 25);
    scene.pass(11);
    CHECK(contains(scene.verdict().advice, "uneven: rank 3"));
  }
  SUBCASE("in equal halves, both are named and neither surely") {
    scene.actors[2] = scene.actors[3] = in_collective("broadcast");
    scene.pass(11);
    CHECK(scene.verdict().ranks.size() == 4);
    CHECK(scene.verdict().confidence == Confidence::possible);
  }
  SUBCASE("on the same line, the recorder shows whose size differs") {
    for (auto& entry : scene.actors)
      entry.second.collectives = {recorded(7, false, "0", entry.first == 0 ? "[2,4]" : "[8]")};
    scene.actors[1].collectives = {recorded(7, false, "0", "[9]")};
    scene.pass(11);
    CHECK(scene.outcome() == "collective-mismatch 1 step");
  }
  SUBCASE("and two wait for each other, the cycle is blamed") {
    scene.actors[1] = receiving_from(2);
    scene.actors[2] = receiving_from(1);
    scene.pass(11);
    CHECK(scene.outcome() == "hang 1-2 exchange");
  }
  SUBCASE("and one has exited, it left early") {
    scene.end(3, {});
    scene.pass(11);
    CHECK(scene.outcome() == "early-exit 3");
  }
  SUBCASE("across a broken link, different calls are no mismatch") {
    scene.actors[3] = in_collective("broadcast");
    scene.pass(11);
    scene.add(0, Reach{.snapshot = 1, .unreachable = {1}});
    CHECK(scene.outcome() == "network");
    CHECK(scene.verdict().nodes == std::set{0, 1});
  }
}

TEST_CASE("ranks that wait to start name the one that never joined") {
  Scene scene;
  for (auto& entry : scene.actors) entry.second = in_collective("init_process_group");
  scene.actors[3] = computing_in("import_all");
  scene.pass(20);
  CHECK(scene.outcome() == "none");
  scene.actors[3] = blocked_in("read_config");
  scene.pass(11);
  CHECK(scene.outcome() == "rendezvous 3 read_config");
}

TEST_CASE("with no rank waiting for another") {
  Scene scene;
  const auto all = [&](const Actor& actor) {
    for (auto& entry : scene.actors) entry.second = actor;
  };
  SUBCASE("ranks that are all stuck on one file are hung, and none is the culprit") {
    all(blocked_in("load", {.name = "read", .path = "/data/x"}));
    scene.pass(12);
    CHECK(scene.outcome() == "hang load");
    CHECK(scene.verdict().chain.ends_with("read of /data/x"));
  }
  SUBCASE("a sleep that will end is no hang") {
    all(blocked_in("rest", {.name = "sleep", .timeout = 20s}));
    scene.pass(19);
    CHECK(scene.outcome() == "none");
  }
  SUBCASE("nor is computing, however long") {
    all(computing_in("solve"));
    scene.pass(100);
    CHECK(scene.outcome() == "none");
  }
}

ProfileSummary round_of(const std::array<int, 4>& waiting, Millis queued = {}, std::uint64_t bytes = 1000) {
  ProfileSummary pace{.bytes_per_second = bytes};
  for (Rank rank = 0; rank < 4; ++rank) {
    const Place place{.frames = {{.function = "augment", .file = "/work/job.py"}}, .count = 50 - waiting.at(rank)};
    pace.ranks.push_back({.rank = rank,
                          .looks = 50,
                          .waiting = waiting.at(rank),
                          .places = {place},
                          .queued = rank == 1 ? queued : 0ms});
  }
  return pace;
}

TEST_CASE("a straggler is the rank that never waits") {
  Scene scene;
  const auto repeat = [&](const ProfileSummary& pace, int times = 3) {
    for (int time = 0; time < times; ++time) scene.add({}, pace);
    return scene.outcome();
  };
  CHECK(repeat(round_of({8, 5, 11, 9})) == "none");
  CHECK(repeat(round_of({45, 1, 44, 46}), 1) == "none");
  CHECK(repeat(round_of({49, 3, 4, 2})) == "none");  // a server and its workers
  repeat(round_of({25, 26, 5, 4}), 1);
  CHECK(repeat(round_of({50, 50, 3, 4}), 2) == "none");  // half of the ranks sit out a phase
  CHECK(repeat(round_of({20, 22, 5, 4}), 1) == "none");
  CHECK(repeat(round_of({35, 36, 5, 4})) == "straggler 2-3 augment");
  CHECK(repeat(round_of({30, 1, 33, 31})) == "straggler 1 augment");
  CHECK(contains(scene.verdict().evidence.back(), "the code is slow"));
  repeat(round_of({30, 1, 33, 31}, 1500ms));
  CHECK(contains(scene.verdict().summary, "crowded"));
  CHECK(repeat(round_of({8, 5, 11, 9})) == "none");
  CHECK(scene.verdict().evidence.empty());
  CHECK(repeat(round_of({8, 5, 11, 9}, 0ms, 400)) == "none");
  CHECK(contains(scene.verdict().evidence.at(0), "exchange 40%"));
}

}  // namespace
}  // namespace rankwatch
