#include "tests/unit/scene.h"

#include "common/base/json_fields.h"
#include "common/base/strf.h"
#include "diagnostics/import/log_importer.h"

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

std::vector<ThreadStack> threads_of_actor(const Actor& actor) {
  auto threads = actor.other_threads;
  threads.insert(threads.begin(), actor.thread);
  return threads;
}

Manifest with_short_timeouts(Manifest manifest) {
  manifest.policy = {.hang_timeout = 10s, .busy_timeout = 60s};
  return manifest;
}

std::string describe_briefly(Cause cause, const RankSet& ranks) {
  return std::string{name_of(cause)} + (ranks.empty() ? "" : " " + format_ranks(ranks));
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

Actor waiting_for_gpu(Rank rank, std::vector<NcclCall> calls) {
  Actor actor = computing_in("step");
  actor.thread.native = {{.function = "cuStreamSynchronize", .module = "/usr/lib/libcuda.so.1"}};
  auto& world = actor.communicators.emplace_back(
      Communicator{.id = "c0", .rank = rank, .size = 4, .launched = std::ssize(calls)});
  for (int index = 0; index < std::ssize(calls); ++index) world.recent.push_back(index);
  world.kinds = std::move(calls);
  return actor;
}

Collective recorded(std::int64_t sequence, bool finished, const std::string& group, const std::string& sizes) {
  return {.group = group,
          .sequence = sequence,
          .call = "all_reduce",
          .sizes = sizes,
          .types = "Float",
          .finished = finished};
}

ProfileSummary profile_of(const std::array<int, 4>& waiting, Millis queued, std::uint64_t bytes) {
  ProfileSummary round{.bytes_per_second = bytes};
  StackTabler tabler{round.stacks};
  for (int rank = 0; rank < 4; ++rank) {
    Profile profile{.queued = rank == 1 ? queued : 0ms};
    profile.samples = {
        {.python = in_collective("all_reduce").thread.python, .wchan = "futex_wait", .count = waiting.at(rank)},
        {.python = own("augment", 50), .count = 50 - waiting.at(rank)}};
    tabler.add({.rank = rank, .profile = profile});
  }
  return round;
}

std::string raised(const std::string& function, const std::string& error, int line) {
  return strf(
      "Traceback (most recent call last):\n  File \"/work/job.py\", line 99, in <module>\n"
      "  File \"/work/job.py\", line {}, in {}\n{}\n",
      line, function, error);
}
std::string lost_peer() { return raised("step", "RuntimeError: [gloo] Connection closed by peer"); }
std::string timed_out() {
  return raised("step", "RuntimeError: [gloo] Timed out waiting 5000ms for recv operation to complete", 20);
}

std::string steps(int count, const std::string& loss) {
  std::string lines;
  for (int step = 1; step <= count; ++step) lines += strf("step {} loss {}\n", step, loss);
  return lines;
}

std::string found_by(const Verdict& verdict, std::string_view rule) {
  const auto* finding = verdict.finding_of(rule);
  if (finding == nullptr) return {};
  if (finding->summary.empty()) return "a finding without words";
  if (finding->cites.empty() && rule != "no-failure") return "a finding that cites no record";
  return describe_briefly(finding->cause, finding->ranks);
}

std::string outcome_of(const Verdict& verdict) {
  return describe_briefly(verdict.cause, verdict.ranks) + (verdict.location ? " " + verdict.location->function : "");
}

Verdict explained(const std::string& log) {
  LogImporter importer;
  importer.begin_file("job.log");
  importer.add(log);
  importer.end_file();
  return diagnose(model_of(importer.finish()));
}

Scene::Scene(int world_size, Manifest manifest)
    : model{with_short_timeouts(std::move(manifest))}, output_{[this](Rank rank, Event event) {
        add(model.layout.node_of(rank), std::move(event));
      }} {
  const auto node_count = static_cast<int>(model.manifest.nodes.size());
  Launched launch{.imports_output = true};
  for (int node = 0; node < node_count; ++node) {
    nodes_.emplace_back(node);
    launch.ranks_per_node.push_back((world_size + node_count - 1 - node) / node_count);
  }
  add({}, launch);
  for (int rank = 0; rank < world_size; ++rank) {
    add(model.layout.node_of(rank), RankStarted{rank, 100 + rank});
    actors[rank] = in_collective("all_reduce");
    counters_[rank] = {.rank = rank, .opened = {kConnection}};
  }
  work(3);
}

void Scene::add(std::optional<Node> node, Event event) {
  model.add(parse_record(json::stored(Record{now_ += 1ms, node, std::move(event)})));
}

void Scene::set_all(const Actor& actor) {
  for (auto& entry : actors) entry.second = actor;
}

std::vector<RankStacks> Scene::stacks_on(Node node) const {
  std::vector<RankStacks> ranks;
  for (const auto& [rank, actor] : actors) {
    if (model.layout.node_of(rank) == node)
      ranks.push_back({.rank = rank,
                       .processes = {{.threads = threads_of_actor(actor)}},
                       .collectives = actor.collectives,
                       .communicators = actor.communicators,
                       .groups = actor.groups,
                       .mpi = actor.mpi});
  }
  return ranks;
}

void Scene::pass_second(bool with_traffic) {
  now_ += 1s;
  output_.tick(now_);
  for (const Node node : nodes_) {
    Counters sample{.interval = 1s};
    StackPoll poll;
    StackTabler tabler{poll.stacks};
    for (const auto& stacks : stacks_on(node)) {
      auto& counters = counters_[stacks.rank];
      counters.cpu += Millis{static_cast<int>(1000 * actors[stacks.rank].cpu)};
      counters.io_bytes += actors[stacks.rank].io;
      counters.traffic.assign(with_traffic ? 1 : 0, {.connection = kConnection, .bytes = has_cuda ? 100000U : 100U});
      counters.has_cuda = has_cuda;
      counters.has_torch = has_torch;
      sample.ranks.push_back(counters);
      tabler.add(stacks);
    }
    add(node, sample);
    if (!with_traffic) add(node, poll);
  }
}

void Scene::work(int seconds) {
  for (int second = 0; second < seconds; ++second) pass_second(true);
}

void Scene::stand_still(int seconds) {
  for (int second = 0; second < seconds; ++second) pass_second(false);
  snapshot(Occasion::stall);
}

void Scene::snapshot(Occasion occasion) {
  add({}, SnapshotAsked{.snapshot = ++snapshots_, .occasion = occasion, .nodes = nodes_});
  for (const Node node : nodes_) add(node, Stacks{snapshots_, stacks_on(node)});
}

void Scene::print(Rank rank, const std::string& text, Stream stream) { output_.add(now_, rank, stream, text); }

void Scene::end(Rank rank, const ExitStatus& status, const std::string& errors) {
  end({.rank = rank, .code = status.code, .signal = status.signal}, errors);
}

void Scene::end(const RankEnded& end, const std::string& errors) {
  print(end.rank, errors);
  output_.settle(now_, end.rank);
  actors.erase(end.rank);
  add(model.layout.node_of(end.rank), end);
}

}  // namespace rankwatch
