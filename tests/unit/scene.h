// Made-up records for the tests of rules and verdicts: a job on two nodes, whose ranks do what a test says, or a log.
#pragma once

#include <array>

#include "diagnostics/import/output_importer.h"
#include "diagnostics/model/job_model.h"
#include "diagnostics/verdict/diagnose.h"

namespace rankwatch {

struct Actor {
  ThreadStack thread;
  double cpu = 0;       // cores
  std::int64_t io = 0;  // bytes a second
  std::vector<Collective> collectives;
  std::vector<Communicator> communicators;
  std::vector<GroupStatus> groups;
  std::vector<ThreadStack> other_threads;
  std::optional<MpiCalls> mpi;
};

Actor in_collective(const std::string& name, int line = 20);
Actor receiving_from(Rank peer, const std::string& function = "exchange");
Actor blocked_in(const std::string& function, SystemCall call = {.name = "futex"});
Actor computing_in(const std::string& function);
// It spins in a synchronisation, after these calls on the communicator of four ranks.
Actor waiting_for_gpu(Rank rank, std::vector<NcclCall> calls);

// An entry of a flight recorder.
Collective recorded(std::int64_t sequence, bool finished, const std::string& group = "0",
                    const std::string& sizes = "[8]");
// Of 50 samples of each of four ranks, so many show it waiting. Rank 1 was without a processor for `queued`.
ProfileSummary profile_of(const std::array<int, 4>& waiting, Millis queued = {}, std::uint64_t bytes = 1000);

// Python's traceback of an uncaught error.
std::string raised(const std::string& function, const std::string& error, int line = 2);
std::string lost_peer();
std::string timed_out();
// So many lines of a training loop.
std::string steps(int count, const std::string& loss = "0.5");

// What a rule has found, as "crash 1". It is empty if the rule has found nothing.
std::string found_by(const Verdict& verdict, std::string_view rule);
// The verdict's class, culprits and function, as "hang 2 load_shard".
std::string outcome_of(const Verdict& verdict);
// The verdict of `rankwatch explain`.
Verdict explained(const std::string& log);

// The hang time-out is 10 s, and the busy time-out 60 s. Every record goes through its stored form.
class Scene {
 public:
  explicit Scene(int world_size = 4, Manifest manifest = {.nodes = {{"n1"}, {"n2"}}});
  Scene(const Scene&) = delete;
  Scene& operator=(const Scene&) = delete;

  void add(std::optional<Node> node, Event event);
  void set_all(const Actor& actor);
  // The ranks exchange data.
  void work(int seconds);
  // They do not. Each second brings a poll of the stacks, and the last a snapshot.
  void stand_still(int seconds);
  void snapshot(Occasion occasion);
  void print(Rank rank, const std::string& text, Stream stream = Stream::errors);
  void end(Rank rank, const ExitStatus& status, const std::string& errors = "");
  void end(const RankEnded& end, const std::string& errors = "");

  [[nodiscard]] Verdict verdict() const { return diagnose(model); }
  [[nodiscard]] std::string outcome() const { return outcome_of(verdict()); }
  [[nodiscard]] std::string found(std::string_view rule) const { return found_by(verdict(), rule); }

  JobModel model;
  std::map<Rank, Actor> actors;
  bool has_cuda = false;
  bool has_torch = false;

 private:
  [[nodiscard]] std::vector<RankStacks> stacks_on(Node node) const;
  void pass_second(bool with_traffic);

  Millis now_{};
  int snapshots_ = 0;
  std::vector<Node> nodes_;
  std::map<Rank, RankCounters> counters_;
  OutputImporter output_;
};

}  // namespace rankwatch
