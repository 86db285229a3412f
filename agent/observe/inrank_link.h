// The agent's side of the library that is loaded into ranks: dying processes, flight recorders and NCCL's calls.
#pragma once

#include <list>

#include "agent/core/fail_soft.h"
#include "agent/gpu/nccl_reader.h"
#include "agent/probes/proc/job_processes.h"
#include "common/base/event_loop.h"
#include "common/base/unique_fd.h"
#include "common/wire/messages.h"

namespace rankwatch {

class InrankLink {
 public:
  using Recorders = std::map<Rank, std::vector<Collective>>;

  InrankLink(EventLoop& loop, FailSoft& fail_soft, const Bootstrap& bootstrap, std::function<LocalJob()> job,
             std::function<void(Event)> on_event);

  // Makes a process with this environment load the library.
  void add_variables(Environment& environment, const std::string& bundle, bool as_profiler) const;

  // Calls back with the recorders that have answered, when all have or their time is up.
  void read_recorders(std::function<void(const Recorders&)> on_read);

  void release(Pid pid);
  // The processes that wait to be released, and the signal of which each dies, or 0.
  [[nodiscard]] std::map<Pid, int> held() const;
  // Releases all dying processes, and holds none from now on. Returns whether any was held.
  bool close();

  NcclReader nccl;
  RankSet mpi_users;

 private:
  struct Connection {
    UniqueFd socket;
    Pid pid = 0;
    std::string bytes;
    bool held = false;
    Subscription reading;
  };

  void accept();
  void on_bytes(std::list<Connection>::iterator connection, std::string_view bytes);
  void take_dumps(Pid pid, std::string dumps);
  void add_calls(Rank rank, const std::vector<std::vector<Collective>>& recorders);
  void finish_reading();

  EventLoop& loop_;
  FailSoft& fail_soft_;
  std::string name_;
  std::function<LocalJob()> job_;
  std::function<void(Event)> on_event_;
  UniqueFd listener_;
  Subscription accepting_;
  std::list<Connection> connections_;
  std::map<Rank, int> child_deaths_;
  std::map<Pid, Rank> awaited_;
  int being_parsed_ = 0;
  Recorders recorders_;
  std::vector<std::function<void(const Recorders&)>> readers_;
  Subscription deadline_;
};

}  // namespace rankwatch
