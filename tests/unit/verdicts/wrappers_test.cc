#include "diagnostics/model/stacks/threads.h"
#include "tests/unit/scene.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

ProcessStacks native_process(Pid pid, Pid parent, const std::string& function, const std::string& call) {
  const Frames frames{{.function = function, .module = "/home/ada/bin/program"}};
  return {.pid = pid,
          .parent = parent,
          .threads = {{.tid = pid, .state = "S", .call = SystemCall{.name = call}, .native = frames}}};
}

ProcessStacks python_process(Pid pid, Pid parent) {
  return {.pid = pid, .parent = parent, .python_version = "3.12", .threads = {blocked_in("load_shard").thread}};
}

int blocking_process_of(const RankStacks& rank) { return chain_to_blocking_thread(rank).back().process->pid; }

TEST_CASE("the job is found below a container's runtime and init, which wait for no child by name") {
  RankStacks rank{.processes = {native_process(1, 0, "runtime", "futex"),
                                native_process(2, 1, "reap_children", "pause"), python_process(3, 2)}};
  CHECK(blocking_process_of(rank) == 3);

  SUBCASE("also where the runtime cannot be read") {
    rank.processes[0].threads[0] = {.tid = 1, .state = "S"};
    CHECK(blocking_process_of(rank) == 3);
  }
  SUBCASE("also where the job is native code") {
    rank.processes = {rank.processes[0], native_process(2, 1, "read_input", "read")};
    CHECK(blocking_process_of(rank) == 2);
  }
}

TEST_CASE("a native rank that has started a helper is no wrapper") {
  RankStacks rank{.processes = {native_process(1, 0, "take_lock", "futex"), python_process(2, 1)}};
  SUBCASE("if one of its threads talks to other ranks") {
    rank.processes[0].threads.push_back(
        {.tid = 7, .state = "S", .call = SystemCall{.name = "recv", .connections = {1}}});
  }
  SUBCASE("if it waits for a file") { rank.processes[0].threads[0].call = {.name = "read", .path = "/data/shard"}; }
  SUBCASE("if the helper is native code too") { rank.processes[1] = native_process(2, 1, "write_log", "read"); }
  CHECK(blocking_process_of(rank) == 1);
}

}  // namespace
}  // namespace rankwatch
