// Made-up evidence for the rules' tests: four ranks on two nodes, all connected, which do what a test says.
#pragma once

#include "diagnostics/model/stacks/rank_state.h"
#include "diagnostics/verdict/diagnose.h"

namespace rankwatch {

struct Actor {
  ThreadStack thread;
  double cpu = 0;       // cores
  std::int64_t io = 0;  // bytes a second
  std::vector<Collective> collectives;
  std::vector<Communicator> communicators;
};

Actor in_collective(const std::string& name, int line = 20);
Actor receiving_from(Rank peer, const std::string& function = "exchange");
Actor blocked_in(const std::string& function, SystemCall call = {.name = "futex"});
Actor computing_in(const std::string& function);

// With a hang time-out of 10 s, and a busy time-out of 60 s. Every record goes through its stored form.
class Scene {
 public:
  explicit Scene(int world_size = 4);

  void add(std::optional<Node> node, Event event);
  // Each second brings a sample and a poll, and the last a snapshot.
  void pass(int seconds, bool with_traffic = false);
  void snapshot(Occasion occasion);
  void end(Rank rank, ExitStatus status, const std::string& errors = "");
  [[nodiscard]] Verdict verdict() const { return diagnose(model); }
  // "hang 2 load_shard"
  [[nodiscard]] std::string outcome() const;

  JobModel model;
  std::map<Rank, Actor> actors;
  bool has_cuda = false;

 private:
  [[nodiscard]] std::vector<RankStacks> stacks_on(Node node) const;

  Millis now_{};
  int snapshots_ = 0;
  std::map<Rank, RankCounters> counters_;
};

}  // namespace rankwatch
