// One test for each rule of diagnostics/rules/slow. Each has a twin in which the rule must find nothing.
#include <doctest/doctest.h>

#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

void add_rounds(Scene& scene, const ProfileSummary& round, int count = 3) {
  for (int index = 0; index < count; ++index) scene.add({}, round);
}

TEST_CASE("benchmark: the result of nccl-tests is told of") {
  Scene scene;
  CHECK(scene.found("benchmark").empty());
  scene.add(0, NcclBenchmark{.rows = 3, .largest_bytes = 1 << 20, .bus_bandwidth = 40});
  CHECK(scene.found("benchmark") == "none");
}

TEST_CASE("decay: a job whose traffic falls far is told of, and accuses no one") {
  Scene scene;
  add_rounds(scene, profile_of({8, 5, 11, 9}, 0ms, 1000));
  add_rounds(scene, profile_of({8, 5, 11, 9}, 0ms, 900));
  CHECK(scene.found("decay").empty());
  add_rounds(scene, profile_of({8, 5, 11, 9}, 0ms, 400));
  CHECK(scene.found("decay") == "none");
  CHECK(contains(scene.verdict().evidence.at(0), "exchange 40%"));
}

TEST_CASE("slow-link: data queues up at one node, and not everywhere") {
  Scene scene{4, {.nodes = {{"n1"}, {"n2"}, {"n3"}}}};
  auto round = profile_of({30, 31, 33, 30});
  round.backlogs = {{0, 1}, {1, 2}, {2, 0}};
  add_rounds(scene, round);
  CHECK(scene.found("slow-link").empty());
  round.backlogs = {{0, 2}, {2, 1}};
  add_rounds(scene, round);
  CHECK(scene.found("slow-link") == "straggler 3");
}

TEST_CASE("slow-rank: a straggler is the rank that hardly waits, round after round") {
  Scene scene;
  const auto after = [&](const ProfileSummary& round, int count = 3) {
    add_rounds(scene, round, count);
    return scene.found("slow-rank");
  };
  CHECK(after(profile_of({8, 5, 11, 9})).empty());
  CHECK(after(profile_of({45, 1, 44, 46}), 1).empty());
  CHECK(after(profile_of({49, 3, 4, 2})).empty());  // a server and its workers
  after(profile_of({25, 26, 5, 4}), 1);
  CHECK(after(profile_of({50, 50, 3, 4}), 2).empty());  // half of the ranks sit out a phase
  CHECK(after(profile_of({20, 22, 5, 4}), 1).empty());
  CHECK(after(profile_of({35, 36, 5, 4})) == "straggler 2-3");
  CHECK(after(profile_of({30, 1, 33, 31})) == "straggler 1");
  CHECK(scene.outcome() == "straggler 1 augment");
  CHECK_FALSE(contains(scene.verdict().summary, "crowded"));
  after(profile_of({30, 1, 33, 31}, 1500ms));
  CHECK(contains(scene.verdict().summary, "crowded"));
  CHECK(after(profile_of({8, 5, 11, 9})).empty());
}

// Rank 1 has the first share of NCCL's kernels and the first GPU, and the others have the second.
void add_gpu_rounds(Scene& scene, const std::array<int, 4>& waiting, const std::array<std::optional<double>, 2>& shares,
                    const std::array<GpuPace, 2>& gpus = {}) {
  scene.has_cuda = true;
  scene.work(1);
  auto round = profile_of(waiting);
  for (auto& rank : round.stacks.ranks) {
    if (!rank.profile) continue;
    rank.profile->nccl_share = shares.at(rank.rank == 1 ? 0 : 1);
    rank.profile->gpu = gpus.at(rank.rank == 1 ? 0 : 1);
  }
  add_rounds(scene, round);
}

TEST_CASE("late-rank: the rank whose NCCL kernels are shortest came last, for its GPU or for its host") {
  Scene scene;
  add_gpu_rounds(scene, {45, 1, 44, 46}, {0.2, 0.24});  // only rank 1 logs its loss, and so waits in another way
  CHECK(scene.outcome() == "none");
  add_gpu_rounds(scene, {9, 9, 9, 9}, {0.05, 0.3});
  CHECK(scene.found("late-rank") == "straggler 1");
  CHECK(contains(scene.verdict().summary, "its GPU takes longer"));
  add_gpu_rounds(scene, {9, 9, 9, 9}, {0.05, 0.3}, {GpuPace{.clock_reasons = {"hw_thermal_slowdown"}}});
  CHECK(contains(scene.verdict().summary, "GPU 0 is throttled (hw_thermal_slowdown)"));
  add_gpu_rounds(scene, {45, 1, 44, 46}, {0.05, 0.8});
  CHECK(scene.outcome() == "straggler 1 augment");
  add_gpu_rounds(scene, {45, 1, 44, 46}, {}, {GpuPace{.utilization_percent = 30}, GpuPace{.utilization_percent = 100}});
  CHECK(scene.outcome() == "straggler 1 augment");
}

TEST_CASE("throttled-gpu: a GPU with a lower clock is a straggler, unless NCCL's events show that none waits for it") {
  Scene scene;
  const GpuPace usual{.utilization_percent = 100, .clock_mhz = 1980, .power_limit_watts = 700};
  const GpuPace capped{.utilization_percent = 100, .clock_mhz = 1300, .power_limit_watts = 400};
  add_gpu_rounds(scene, {9, 9, 9, 9}, {}, {usual, usual});
  CHECK(scene.found("throttled-gpu").empty());
  add_gpu_rounds(scene, {9, 9, 9, 9}, {}, {capped, usual});
  CHECK(scene.outcome() == "straggler 1");
  CHECK(contains(scene.verdict().summary, "limited to 400 W, not 700 W, and runs at 1300 MHz"));
  add_gpu_rounds(scene, {9, 9, 9, 9}, {0.1, 0.12}, {capped, usual});
  CHECK(scene.outcome() == "none");
  CHECK(scene.found("throttled-gpu") == "straggler 1");
}

}  // namespace
}  // namespace rankwatch
