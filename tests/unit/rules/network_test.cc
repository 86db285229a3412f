// One test for each rule of diagnostics/rules/network. Each has a twin in which the rule must find nothing.
#include <doctest/doctest.h>

#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

Health with_port(bool active, std::map<std::string, std::int64_t> errors = {}) {
  return {.ports = {{.name = "mlx5_0:1", .active = active, .errors = std::move(errors)}}};
}

TEST_CASE("broken-link: the agents of two nodes cannot reach each other, so different calls are no mismatch") {
  Scene scene;
  scene.actors[3] = in_collective("broadcast");
  scene.stand_still(11);
  scene.add(1, Reach{.snapshot = 1});
  CHECK(scene.found("broken-link").empty());
  scene.add(0, Reach{.snapshot = 1, .unreachable = {1}});
  CHECK(scene.found("broken-link") == "network");
  CHECK(scene.outcome() == "network");
  CHECK(scene.verdict().nodes == std::set<Node>{0, 1});
  scene.add({}, Warning{"n2 could not connect to n1 (10.0.0.1); ranks that need rank 0 may never find it"});
  CHECK(scene.found("broken-link").empty());
}

TEST_CASE("node-lost: a silent node is lost once ranks on the others have failed") {
  Scene scene;
  scene.add(1, NodeSilent{});
  CHECK(scene.found("node-lost").empty());
  scene.end(0, {.code = 1}, lost_peer());
  CHECK(scene.found("node-lost") == "node-lost 2-3");
}

TEST_CASE("node-lost: no node is blamed if all fall silent together, or have all given up a lost coordinator") {
  Scene together;
  together.add(0, NodeSilent{});
  together.add(1, NodeSilent{});
  together.add(0, NodeLost{"it has been silent for 5m"});
  CHECK(together.outcome() == "network");
  CHECK(together.verdict().nodes.empty());

  for (const bool is_late : {false, true}) {
    Scene scene;
    scene.add({}, CoordinatorLost{});
    const auto time = scene.model.run.latest + (is_late ? 6min : 1min);
    for (const Node node : {0, 1}) scene.model.add({time, node, NodeLost{"its agent is gone"}});
    CHECK(scene.outcome() == (is_late ? "node-lost" : "node-lost 0-3"));
  }
}

TEST_CASE("node-lost: a node that gave up on the coordinator is blamed only if the coordinator had missed it too") {
  const NodeLost gave_up{"its agent heard nothing from rankwatch for 5m, and ended its ranks"};
  Scene paused;
  paused.add(1, gave_up);
  CHECK(paused.outcome() == "node-lost");
  CHECK(paused.verdict().nodes.empty());

  Scene cut_off;
  cut_off.add(1, NodeSilent{});
  cut_off.add(1, NodeBack{.silence = 5min});
  cut_off.add(1, gave_up);
  CHECK(cut_off.outcome() == "node-lost 2-3");
}

TEST_CASE("no-coordinator: a job that nobody watches is not said to be well, and the gap is no stall") {
  Scene scene;
  scene.add({}, CoordinatorLost{});
  CHECK(scene.found("no-coordinator") == "none");
  CHECK(scene.verdict().summary.starts_with("a hang could go unseen"));
  scene.model.add({.time = 1h, .event = Resumed{"login2"}});
  CHECK(scene.found("no-coordinator").empty());
  CHECK(scene.model.timelines.last_moved() == 1h);
}

TEST_CASE("port-down: a port has gone down during the job, and was not down all along") {
  Scene scene;
  scene.add(0, with_port(false));
  scene.add(0, with_port(false));
  scene.add(1, with_port(true));
  CHECK(scene.found("port-down").empty());
  scene.add(1, with_port(false));
  CHECK(scene.found("port-down") == "network");
}

TEST_CASE("port-errors: a port's errors are told of only when ranks wait in vain") {
  Scene scene;
  scene.add(1, with_port(true));
  scene.add(1, with_port(true, {{"symbol_error", 12}}));
  CHECK(scene.found("port-errors").empty());
  scene.stand_still(11);
  CHECK(scene.found("port-errors") == "none");
  CHECK(scene.verdict().cause == Cause::hang);
}

TEST_CASE("silent-nodes: a node is told of while it does not answer") {
  Scene scene;
  scene.add(1, NodeSilent{});
  CHECK(scene.found("silent-nodes") == "none");
  scene.add(1, NodeBack{});
  CHECK(scene.found("silent-nodes").empty());
}

}  // namespace
}  // namespace rankwatch
