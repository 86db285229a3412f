// The agent's side of the library that is loaded into ranks: dying processes, flight recorders and NCCL's calls.
#pragma once

#include <list>

#include "agent/core/fail_soft.h"
#include "agent/gpu/nccl_reader.h"
#include "agent/inrank/protocol.h"
#include "agent/observe/recorder_reader.h"
#include "agent/probes/proc/job_processes.h"
#include "agent/steps/step_meter.h"
#include "common/base/event_loop.h"
#include "common/base/unique_fd.h"
#include "common/job_setup/nccl_settings.h"
#include "common/wire/messages.h"

namespace rankwatch {

class InrankLink {
 public:
  // Without a `listener` it makes its own.
  InrankLink(EventLoop& loop, FailSoft& fail_soft, const Bootstrap& bootstrap, std::function<LocalJob()> job,
             std::function<void(Event)> on_event, UniqueFd listener = {});

  // Makes a process with this environment load the library, and NCCL use it in front of the user's own profiler.
  void add_variables(Environment& environment, const std::string& bundle, const UsersProfiler& profiler) const;

  void release(Pid pid);
  // The processes that wait to be released, and the signal of which each dies, or 0.
  [[nodiscard]] std::map<Pid, int> held() const;
  // Releases all dying processes, and holds none from now on. Returns whether any was held.
  bool close();

  // A dying process is reported only when `is_ready` says that its rank's number is known and someone listens.
  void report_deaths_when(std::function<bool()> is_ready) { conditions_.push_back(std::move(is_ready)); }
  // For new numbers of the ranks, or a new coordinator: reports the held processes again.
  void renumber();

  // It is called for a group, an exit, a death, and a piece of a traceback, which is the text.
  std::function<void(Pid, const Notice&, std::string_view text)> on_notice;
  // A process has printed the Python exception at that address, and waits until the callback is called.
  std::function<void(Pid, std::uint64_t error, Callback release)> on_error;
  NcclReader nccl;
  StepMeter steps;
  RecorderReader recorders;
  RankSet mpi_users;

 private:
  struct Connection {
    UniqueFd socket;
    Pid pid = 0;
    std::string bytes;
    bool held = false;
    bool is_reported = false;
    int error_number = 0;  // of an error notice that has been handed on
    Subscription reading;
  };

  void accept();
  void report_deaths();
  // False if the process is not to be held.
  bool report_death(const Connection& connection);
  void adopt_rings();
  void on_bytes(std::list<Connection>::iterator connection, std::string_view bytes);

  EventLoop& loop_;
  std::string name_;
  std::function<LocalJob()> job_;
  std::function<void(Event)> on_event_;
  UniqueFd listener_;
  Subscription accepting_;
  std::list<Connection> connections_;
  std::map<Rank, int> child_deaths_;
  int errors_ = 0;
  std::vector<std::function<bool()>> conditions_;
  Subscription reporting_;
  std::map<Pid, int> unowned_rings_;  // of processes that are no rank yet
};

}  // namespace rankwatch
