// What was read from other launchers' logs: the part of the evidence that a live run does not have.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/environment.h"
#include "common/records/stacks.h"
#include "diagnostics/import/log_source.h"
#include "diagnostics/knowledge/signatures.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

struct LogPlace {
  int file = 0;
  std::int64_t line = 0;
  std::int64_t steps = 0;  // lines before it in that file that show the job at work
};

// A line that may matter.
struct LogEvent {
  LogPlace place;
  LogPlace last;  // where the same source last said the like
  int count = 1;
  LogSource source;  // or whom the line names
  RankSet named_ranks;
  RankSet named_tasks;
  RankSet awaited;
  const Signature* meaning = nullptr;  // null for an error that is in no family
  int weight = 0;
  bool is_uncaught = false;
  std::string text;
  std::string error_type;
  Frames frames;

  [[nodiscard]] MessageRole part() const { return meaning != nullptr ? meaning->part : MessageRole::cause; }
  [[nodiscard]] Cause cause() const { return meaning != nullptr ? meaning->cause : Cause::exception; }
};

// A line of PyTorch's watchdog.
struct TimedOutCall {
  Collective call;
  std::string text;
};

// Horovod's warning that some ranks have asked for an operation, and others have not.
struct StalledCall {
  LogPlace place;
  RankSet ranks;
  bool lists_ready = false;  // else those that are missing
  std::string text;
};

// One process's stacks, from gdb, py-spy or faulthandler.
struct DumpedStacks {
  LogPlace place;
  LogSource source;
  ProcessStacks process;
  std::map<Fingerprint, std::string> lines;  // as the frames were written, by place_of
};

struct LogFile {
  std::string name;
  LogPlace end;
  bool has_launcher = false;  // torchrun or DeepSpeed, whose srun tasks are nodes and not ranks
};

// The class, confidence, summary and ranks of a report that rankwatch has printed.
struct OwnReport {
  LogPlace place;
  Verdict verdict;
};

struct LogFindings {
  std::vector<LogFile> files;
  std::vector<LogEvent> sightings;
  std::map<Rank, TimedOutCall> timeouts;
  std::map<Rank, std::pair<std::int64_t, std::int64_t>> watchdog_counts;  // enqueued, completed
  std::vector<StalledCall> stalls;
  std::vector<DumpedStacks> stacks;
  std::map<std::string, std::string> unfinished_inits;  // NCCL's, by process and communicator: the line
  RankSet ranks;                                        // all that are mentioned
  int world_size = 0;                                   // 0: no line says it
  RankSet unblamed;   // a launcher that names the first of its ranks to fail has watched these, and names another
  Environment facts;  // versions and variables
  std::string ras;
  std::optional<OwnReport> own_report;  // the last, unless it was withdrawn
  std::string own_run;
  std::map<std::string, std::string> harmless;  // by meaning: the first line that looks worse than it is
};

}  // namespace rankwatch
