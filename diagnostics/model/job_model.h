// A job's records, folded into what the rules ask about.
//
// The live coordinator, `report` and `explain` fold the same kinds of records with the same code. Records are raw
// observations, and are classified here, so that a later release judges an old run with all that it knows. The model's
// size depends on the job's size, and not on its length.
#pragma once

#include "common/records/run_directory.h"
#include "diagnostics/import/log_importer.h"
#include "diagnostics/model/devices.h"
#include "diagnostics/model/memory_curve.h"
#include "diagnostics/model/output.h"
#include "diagnostics/model/profiles.h"
#include "diagnostics/model/program/program.h"
#include "diagnostics/model/run_course.h"
#include "diagnostics/model/stall_history.h"
#include "diagnostics/model/tcp_use.h"
#include "diagnostics/model/time/time_history.h"

namespace rankwatch {

// What could be observed of the job. A rule asks this, and never where the records came from.
struct Coverage {
  bool progress = true;  // agents watched the job, so silence and stillness mean something
  bool exits = true;     // the ranks' exit statuses are known
};

// What the nodes run the job with.
struct JobSetup {
  void fold(Origin origin, const Inventory& event) { inventories[event.topic][origin.node] = event.facts; }
  void fold(Origin origin, const Limited& event) { limits.push_back({origin.time, origin.node, event}); }
  void fold(Origin origin, const NcclSaid& event);
  void fold(Origin origin, const NcclBenchmark& event) { nccl_benchmark = {origin.time, origin.node, event}; }

  std::map<std::string, std::map<Node, Environment>> inventories;
  std::vector<Seen<Limited>> limits;
  std::map<Node, std::set<std::string>> nccl_transports;
  std::optional<Seen<NcclBenchmark>> nccl_benchmark;
};

// The collective calls that ranks have left behind when they ended.
struct FinalCalls {
  void fold(Origin /*origin*/, const Dumped& event) { dumps[event.rank] = event.collectives; }
  void fold(Origin /*origin*/, const LastCalls& event) { nccl[event.rank] = event.communicators; }

  std::map<Rank, std::vector<Collective>> dumps;
  std::map<Rank, std::vector<Communicator>> nccl;
};

// The processes that rankwatch has started or wraps. They are the ranks, unless others have been found below them.
struct Commands {
  JobLayout layout;
  std::map<Rank, Seen<RankEnded>> ends;
  Millis attempt_began_at{};

  [[nodiscard]] bool has_failure() const;  // in this attempt
};

class JobModel {
 public:
  explicit JobModel(Manifest job);

  void add(const Record& record);
  // For a stored run that no coordinator has. If it has not ended, nothing is known of what the job did later.
  void note_end_of_records() { run.fold({.time = run.latest}, CoordinatorLost{}); }

  [[nodiscard]] const Policy& policy() const { return manifest.policy; }

  // What the probes may read of the ranks.
  [[nodiscard]] ProgramAccess program_access() const { return {!policy().hides_variables, packages_.names()}; }

  // Those of rankwatch's own restarts, then those of the job's launcher.
  [[nodiscard]] std::vector<PastAttempt> past_attempts() const;
  // The ranks that are not known to have started, or are no longer seen.
  [[nodiscard]] RankSet unseen_ranks() const;

  Manifest manifest;
  Coverage coverage;
  JobLayout layout;
  Commands commands;
  std::vector<PastAttempt> relaunches;  // the attempts that the job's own launcher has ended
  RunCourse run;
  Timelines timelines;
  StallHistory stalls;
  SnapshotStore snapshots;
  FinalCalls calls;
  ProfileHistory profiles;
  MemoryCurves memory;
  TcpUse tcp_use;
  Devices devices;
  OutputModel output;
  JobSetup setup;
  ProgramModel program;
  StepHistory steps;
  TimeHistory time;
  Strings warnings;

 private:
  // Events that concern one part go to its `fold`. These concern several, or depend on the run's phase.
  void apply(const Record& record, const Launched& event);
  void apply(const Record& record, const RanksFound& event);
  void apply(const Record& record, const Joined& event);
  void apply(const Record& record, const CopyLeft& event);
  void apply(const Record& record, const RankEnded& event);
  void apply(const Record& record, const NodeBack& event);
  void apply(const Record& record, const NodeLost& event);
  void apply(const Record& record, const Counters& event);
  void apply(const Record& record, const StackPoll& event);
  void apply(const Record& record, const ProfileSummary& event);
  void apply(const Record& record, const Limited& event);
  void apply(const Record& record, const Stacks& event);
  void apply(const Record& record, const Health& event);
  void apply(const Record& record, const Xid& event);
  void apply(const Record& record, const PrintedXid& event);
  void apply(const Record& record, const Printed& event);
  void apply(const Record& record, const NcclSaid& event);
  void apply(const Record& record, const Warning& event);
  void apply(const Record& record, const PolicyChanged& event);
  void apply(const Record& record, const Steps& event);
  template <typename Event>
  void apply(const Record& /*record*/, const Event& /*event*/) {}

  template <typename Event>
  void fold_into_parts(const Record& record, const Event& event);
  // False for a start or an end that is not one of a rank.
  bool note_command(const Record& record);
  void fold(const Record& record);
  void import_kept_errors(const Record& record, Rank rank, Stream stream, const std::string& text);

  OwnPackages packages_;
  std::map<Rank, std::string> kept_warnings_;
};

// The model of a job that is known only by its logs.
JobModel model_of(const ImportedLogs& logs);

}  // namespace rankwatch
