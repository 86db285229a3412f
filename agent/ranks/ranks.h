// A node's ranks: starting them, draining their output, and noting how they end.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "agent/core/fail_soft.h"
#include "agent/probes/proc/job_processes.h"
#include "agent/probes/proc/oom_watch.h"
#include "common/base/children.h"
#include "common/base/stream.h"
#include "common/base/unique_fd.h"
#include "common/wire/messages.h"

namespace rankwatch {

struct RankProgram {
  Rank rank = 0;
  Program program;
};

class Ranks {
 public:
  struct Handlers {
    std::function<void(const Event&)> on_event;
    std::function<void(Output)> on_output;  // must never wait
  };

  Ranks(EventLoop& loop, Children& children, FailSoft& fail_soft, Handlers handlers)
      : loop_{loop}, children_{children}, fail_soft_{fail_soft}, handlers_{std::move(handlers)} {}

  void start(const std::vector<RankProgram>& ranks, bool has_input);
  // For a process that has been started already. `pipes` have its output and its errors. If it is not our child, its
  // end must be told with `on_exit`.
  void watch(Rank rank, Pid pid, Program program, std::array<UniqueFd, 2> pipes);
  void on_exit(Rank rank, const ExitStatus& status);

  // Writes to rank 0's standard input, and calls back once the rank has taken the bytes. No bytes close the input.
  void feed(const std::string& bytes, Callback on_taken);
  // Reports a rank that has called MPI_Abort as ended. Its process stays alive, so that a snapshot can show its stack.
  void note_abort(Rank rank, int code);
  void pass_signal(int signal);
  // Hands on what the rank has written so far. Does nothing for a rank that was not started here.
  void drain(Rank rank);
  void drain_all();
  // Call it before signalling the ranks. Any rank that ends later is reported as ended by our signal.
  void note_stopping();
  // Takes the last output, once no process is left to write more.
  void close_output();

  [[nodiscard]] std::vector<RankRoot> running() const;
  // False before any rank has started.
  [[nodiscard]] bool have_all_ended() const { return !ranks_.empty() && running().empty(); }
  [[nodiscard]] std::string last_errors(Rank rank) const {
    return ranks_.contains(rank) ? ranks_.at(rank).last_errors : "";
  }
  [[nodiscard]] std::int64_t output_bytes(Rank rank) const {
    return ranks_.contains(rank) ? ranks_.at(rank).output_bytes : 0;
  }

 private:
  struct Source {
    UniqueFd pipe;
    Subscription readable;
    Millis read_at{};
    bool is_waiting = false;  // for a batch to fill
  };
  struct RankProcess {
    Pid pid = 0;
    std::array<Source, 2> sources;  // output, errors
    std::int64_t output_bytes = 0;
    std::string last_errors;
    Program program;
    bool has_aborted = false;
  };

  void start_one(Program program, Rank rank);
  void listen(Rank rank, bool errors);
  bool read_once(Rank rank, bool errors);
  void close(Rank rank, bool errors);

  EventLoop& loop_;
  Children& children_;
  FailSoft& fail_soft_;
  Handlers handlers_;
  std::map<Rank, RankProcess> ranks_;
  OomWatch oom_;
  Subscription watching_oom_;
  std::optional<StreamWriter> input_;
  Callback on_input_taken_;
  std::time_t started_at_ = 0;
  bool stopping_ = false;
};

}  // namespace rankwatch
