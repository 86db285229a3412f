#include "tests/unit/scene.h"

#include "common/base/json_fields.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"

namespace rankwatch {
namespace {

constexpr auto kLibrary = "/env/site-packages/torch/distributed/distributed_c10d.py";
constexpr Fingerprint kConnection = 7;

Frames own(const std::string& function, int line) {
  return {{.function = function, .file = "/work/job.py", .line = line},
          {.function = "<module>", .file = "/work/job.py", .line = 99, .entry = true}};
}

Actor calling(Frame call, Frames frames) {
  frames.insert(frames.begin(), std::move(call));
  return {.thread = {.state = "S", .call = SystemCall{.name = "futex"}, .python = frames}};
}

}  // namespace

Actor in_collective(const std::string& name, int line) {
  return calling({.function = name, .file = kLibrary}, own("step", line));
}
Actor receiving_from(Rank peer, const std::string& function) {
  return calling({.function = "recv", .file = kLibrary, .second_argument = peer}, own(function, 30));
}
Actor blocked_in(const std::string& function, SystemCall call) {
  return {.thread = {.state = "S", .call = std::move(call), .python = own(function, 40)}};
}
Actor computing_in(const std::string& function) {
  return {.thread = {.state = "R", .python = own(function, 50)}, .cpu = 1};
}

Scene::Scene(int world_size)
    : model{{.nodes = {{"n1"}, {"n2"}}, .policy = {.hang_timeout = 10s, .busy_timeout = 60s}}} {
  add({}, Launched{.ranks_per_node = {(world_size + 1) / 2, world_size / 2}});
  for (Rank rank = 0; rank < world_size; ++rank) {
    add(model.node_of(rank), RankStarted{rank, 100 + rank});
    actors[rank] = in_collective("all_reduce");
    counters_[rank] = {.rank = rank, .opened = {kConnection}};
  }
  pass(3, true);
}

void Scene::add(std::optional<Node> node, Event event) {
  model.add(parse_record(json::stored(Record{now_ += 1ms, node, std::move(event)})));
}

std::vector<RankStacks> Scene::stacks_on(Node node) const {
  std::vector<RankStacks> ranks;
  for (const auto& [rank, actor] : actors) {
    if (model.node_of(rank) == node)
      ranks.push_back({.rank = rank,
                       .processes = {{.threads = {actor.thread}}},
                       .collectives = actor.collectives,
                       .communicators = actor.communicators});
  }
  return ranks;
}

void Scene::pass(int seconds, bool with_traffic) {
  for (int second = 0; second < seconds; ++second) {
    now_ += 1s;
    for (const Node node : {0, 1}) {
      Counters sample{.interval = 1s};
      StackPoll poll;
      for (const auto& stacks : stacks_on(node)) {
        auto& counters = counters_[stacks.rank];
        counters.cpu += Millis{static_cast<int>(1000 * actors[stacks.rank].cpu)};
        counters.io_bytes += actors[stacks.rank].io;
        counters.traffic.assign(with_traffic ? 1 : 0, {.connection = kConnection, .bytes = 100});
        counters.has_cuda = has_cuda;
        sample.ranks.push_back(counters);
        poll.ranks.push_back(state_of_rank(stacks));
      }
      add(node, sample);
      if (!with_traffic) add(node, poll);
    }
  }
  if (!with_traffic) snapshot(Occasion::stall);
}

void Scene::snapshot(Occasion occasion) {
  add({}, SnapshotAsked{.snapshot = ++snapshots_, .occasion = occasion, .nodes = {0, 1}});
  for (const Node node : {0, 1}) add(node, Stacks{snapshots_, stacks_on(node)});
}

void Scene::end(Rank rank, ExitStatus status, const std::string& errors) {
  actors.erase(rank);
  add(model.node_of(rank),
      RankEnded{.rank = rank, .code = status.code, .signal = status.signal, .last_errors = errors});
}

std::string Scene::outcome() const {
  const auto found = verdict();
  return join(split(strf("{} {} {}", name_of(found.cause), found.ranks.empty() ? "" : format_ranks(found.ranks),
                         found.location ? found.location->function : ""),
                    " "),
              " ");
}

}  // namespace rankwatch
