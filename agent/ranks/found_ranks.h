// The ranks below a node's commands. They are looked for as they come and go, and reported in Found. The coordinator,
// which sees all nodes, says which of them are the job. They are never signalled from here.
#pragma once

#include "agent/observe/counter_taker.h"
#include "agent/observe/inrank_link.h"
#include "agent/probes/proc/oom_watch.h"
#include "agent/probes/proc/rank_finder.h"
#include "agent/ranks/copied_tracebacks.h"
#include "agent/ranks/followed_files.h"
#include "agent/ranks/process_end.h"

namespace rankwatch {

class FoundRanks {
 public:
  struct Parts {
    EventLoop& loop;
    Children& children;
    const std::string& bundle;
    FailSoft& fail_soft;
    InrankLink& inrank;
    CounterTaker& counters;
    std::function<LocalJob()> commands;
    std::function<void(Reply)> send;
    std::function<void(Output)> on_output;
  };

  explicit FoundRanks(Parts parts);

  // `program` is a command's, whose variables say where the ranks leave their dump files.
  void start(Program program);
  // Call it before signalling the job. Any rank that ends later is reported as ended by our signal.
  void stop();

  void adopt(const Adopt& order);
  // For a new coordinator.
  void send_list();
  // Call it before the end of a command is reported, so that the ends of its ranks come first.
  void note_command_end(const RankEnded& end);

  // Whether the processes above the ranks have computed since the last call.
  bool has_launcher_computed();

  // Whether these are the ranks, and not the commands.
  [[nodiscard]] bool are_adopted() const { return are_adopted_; }
  // The ranks that are to be observed: these, or else the commands.
  [[nodiscard]] LocalJob job() const;

 private:
  struct Process {
    FoundRank found;
    bool is_command = false;
    bool is_adopted = false;
    bool sent_notices = false;
    std::string name;
    std::optional<ProcessEnd> watch;
    std::optional<ExitStatus> told_status;  // by the preloaded library, just before its end
    Subscription awaiting_notice;
    std::optional<RankEnded> end;
    Millis ended_at{};
  };

  void on_notice(Pid pid, const Notice& notice, std::string_view text);
  void pass_on_tracebacks();
  void search();
  void give_up_search(const std::string& why);
  void search_later();
  void on_found(const std::vector<FoundRank>& ranks);
  void add(const FoundRank& found);
  void on_gone(Process& process);
  void note_end(Process& process, const std::optional<ExitStatus>& status);
  void report_end(const Process& process);
  [[nodiscard]] std::vector<FoundRank> list() const;

  Parts parts_;
  Program program_;
  std::time_t started_at_ = std::time(nullptr);
  ProbeProcess finder_;
  std::vector<GroupMembership> told_;
  std::map<Pid, Process> processes_;
  std::vector<FoundRank> sent_;
  FollowedFiles files_{parts_.loop, parts_.on_output};
  CopiedTracebacks tracebacks_;
  Subscription passing_on_;
  std::optional<OomWatch> oom_;
  Subscription watching_oom_;
  Subscription next_search_;  // or the deadline of the one that runs
  std::map<Pid, Millis> launchers_cpu_;
  Millis launchers_read_at_{};
  Millis changed_at_{};
  Millis searching_until_{};  // a notice has started a search
  Millis undecided_until_{};  // the coordinator has yet to answer the list
  bool is_started_ = false;
  bool is_stopping_ = false;
  bool is_searching_ = false;
  bool searches_again_ = false;
  bool are_adopted_ = false;
};

}  // namespace rankwatch
